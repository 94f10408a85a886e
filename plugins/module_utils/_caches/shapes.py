# SPDX-License-Identifier: GPL-3.0-or-later
"""What each cache's entries look like. No marker file says "this is a cache", so only these shapes are deleted."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

_H = "[a-z2-7]{51}"
_TEMPORARY = r"\.[0-9]+\.[0-9]+\.tmp"
_UUID = "[0-9a-f-]{32,36}"
_NOTHING = "(?!)"
_VLLM_DEPTH = 12
_WEIGHTS = r".*\.(safetensors|pt|pth|pt2|bin|gguf|ckpt|onnx|npy|npz|blob|wrapper\.so)"
_BUILD_FILES = r"build\.ninja|\.ninja_(log|deps|lock)|lock|main\.cpp|cuda\.cu|[\w.-]+\.(o|o\.d|so)"
_VLLM_MARK = r"vllm_compile_cache\.py|computation_graph\.py|inductor_cache"
_TRITON_DRAFT = rf"tmp\.(pid_[0-9]+_)?{_UUID}"
# Until mid-2024 a draft was a file beside its entry, with a UUID or, earlier, a random number.
_TRITON_FILE = (
    r"[\w.<>-]+\.(json|cubin|ptx|ttir|ttgir|llir|glir|source|sass|hsaco|amdgcn|so)"
    rf"(\.tmp(\.pid_[0-9]+_({_UUID}|[0-9]+))?)?|lock"
)
_TRITON_MARK = r"__grp__.+\.json|.+\.tt(g)?ir|(cuda_utils|__triton_launcher).*\.so"

# A proof is given a directory's name, the names in that directory, and a function that reads the start of its files.
Proof = Callable[[str, Sequence[str], Callable[[str], bytes]], bool]


@dataclass(frozen=True)
class Shape:
    """The shape of a directory in a cache.

    Patterns are kept as text, because most purges find no cache and so compile none of them.
    """

    files: str = _NOTHING
    directories: tuple[tuple[str, Shape], ...] = ()
    sharded: bool = False  # `files` is matched against the directory's name followed by the file's
    proof: Proof | None = None  # for a directory whose name alone proves nothing, or that may only go whole
    scratch: bool = False  # left by a compile that failed, and so removed even when it is empty
    build: bool = False  # one extension's build, which stands or falls alone

    def below(self, name: str) -> list[Shape]:
        return [shape for pattern, shape in self.directories if re.fullmatch(pattern, name)]


def shape_of(kinds: Collection[str], *, dedicated: bool) -> Shape:
    """Return the shape of a root that may hold caches of these kinds.

    A `dedicated` root has a name that only the tool gives it. Any other root may be a user's project folder, so there a
    shape that a user's files could also have needs further proof.
    """
    builders = {
        "inductor": _inductor,
        "triton": _triton,
        "extensions": _extensions,
        "vllm": _vllm,
        "cuda": _cuda,
        "flashinfer": _flashinfer,
    }
    shapes = [build(dedicated) for kind, build in builders.items() if kind in kinds]
    return Shape(
        "|".join(shape.files for shape in shapes) or _NOTHING,
        tuple(directory for shape in shapes for directory in shape.directories),
    )


def writer_pid(name: str) -> int | None:
    """Return the pid, as the container sees it, that a temporary file or directory is named after, or None."""
    match = re.search(r"^\.([0-9]{1,8})\.[0-9]+\.tmp$|(?:^|\.)tmp\.pid_([0-9]{1,8})_", name)
    return int(match.group(1) or match.group(2)) if match else None


def _any(pattern: str, names: Iterable[str]) -> bool:
    return any(re.fullmatch(pattern, name) for name in names)


def _inductor(dedicated: bool) -> Shape:
    generated = r"(?:\.main)?\.(?:py|cpp|so|so\.load_ok|h|o|cu|cubin|ptx|txt|kernel_perf|best_config)"
    scratch = (rf"c{_H}(\.main|\.h)?_CxxBuild", Shape(scratch=True))
    shard_files = rf"(..)(?:c\1[a-z2-7]{{49}}{generated}|[0-9a-f]{{64}}\.best_config|{_TEMPORARY})"
    shard = Shape(shard_files, (scratch,), sharded=True)
    pickles = Shape(f"{_H}|{_TEMPORARY}")
    locks = Shape(rf"c{_H}\.lock")
    triton = _triton(dedicated)
    directories = (
        ("[a-z2-7]{2}", shard),
        ("fxgraph", Shape(directories=(("[a-z2-7]{2}", Shape(directories=((f"f{_H}", pickles),))),))),
        ("aotautograd", Shape(directories=((f"a{_H}", pickles),))),
        ("locks", locks),
        ("precompiled_headers", Shape(rf"c{_H}\.h(\.[gp]ch)?|{_TEMPORARY}", (("locks", locks), scratch))),
        ("triton", Shape(directories=(("[0-9]{1,3}", triton), *triton.directories))),
        ("dynamo", Shape(r"code_state_.+\.pkl(\.lock|\.tmp)?")),
    )
    if not dedicated:
        return Shape(directories=directories)
    # A bare digest is also how download caches name their files.
    rarer = (("cache", Shape("[0-9a-f]{64}")), (r"py[0-9]+_(cpu|cu[0-9]+)", Shape(directories=directories)))
    return Shape(_TEMPORARY, directories + rarer)


def _triton(dedicated: bool) -> Shape:
    def is_entry(name: str, names: Sequence[str], _read: Callable[[str], bytes]) -> bool:
        # Half an entry is worse than none: Inductor does not refill a directory that is not empty.
        known = all(re.fullmatch(f"{_TRITON_FILE}|{_TRITON_DRAFT}", file_name) for file_name in names)
        return known and (dedicated or bool(re.fullmatch("[A-Z2-7]{52}", name)) or _any(_TRITON_MARK, names))

    entry = Shape(_TRITON_FILE, ((_TRITON_DRAFT, Shape(_TRITON_FILE)),), proof=is_entry)
    return Shape(directories=((rf"[A-Z2-7]{{52}}|[\w-]{{43}}|[0-9a-f]{{64}}|[0-9a-f]{{32}}|{_TRITON_DRAFT}", entry),))


def _extensions(dedicated: bool) -> Shape:
    def is_build(name: str, names: Sequence[str], read: Callable[[str], bytes]) -> bool:
        if dedicated:
            return "build.ninja" in names or "lock" in names
        # Any ninja project looks alike; torch's has the extension's name, which is the directory's.
        mark = rb"-DTORCH_EXTENSION_NAME=%s(_v[0-9]+)?\s" % re.escape(name.encode())
        return "build.ninja" in names and bool(re.search(mark, read("build.ninja")))

    build = (r"[A-Za-z_][A-Za-z0-9_]*", Shape(_BUILD_FILES, proof=is_build, build=True))
    return Shape(directories=((r"py[0-9]+t?_(cpu|cu[0-9]+|rocm[0-9.]*)", Shape(directories=(build,))), build))


def _vllm(_dedicated: bool) -> Shape:
    # The names below a rank change with each release of vLLM, so everything there goes except what could be weights.
    inner = Shape(f"(?!{_WEIGHTS}$).+")
    for _level in range(_VLLM_DEPTH):
        inner = Shape(inner.files, ((".+", inner),))

    def has_ranks(_name: str, names: Sequence[str], _read: Callable[[str], bytes]) -> bool:
        return _any(r"rank_[0-9]+_[0-9]+|inductor_cache", names)

    compiled = Shape(
        r"cache_key_factors\.json", ((r"rank_[0-9]+_[0-9]+|inductor_cache|triton_cache", inner),), proof=has_ranks
    )
    hashes = (("[0-9a-f]{10}", compiled), ("torch_aot_compile", Shape(directories=(("[0-9a-f]{10,64}", compiled),))))

    def is_rank(_name: str, names: Sequence[str], read: Callable[[str], bytes]) -> bool:
        """Tell whether a directory is a rank's cache.

        With `cache_dir`, the ranks lie at the top, where the ranks of a checkpoint may lie too.
        """
        return _any(_VLLM_MARK, names) or ("backbone" in names and bool(read("backbone/vllm_compile_cache.py")))

    rank = (r"rank_[0-9]+_[0-9]+", replace(inner, proof=is_rank))
    return Shape(directories=(("torch_compile_cache", Shape(directories=hashes)), rank))


def _flashinfer(dedicated: bool) -> Shape:
    """Return the shape of FlashInfer's builds. Its downloads in `cubins` stay.

    Outside a dedicated root, nothing tells its builds from a project's, so nothing is deleted there.
    """
    if not dedicated:
        return Shape()
    name = r"(?!tmp$)[\w.-]+"
    build = Shape(_BUILD_FILES, proof=lambda _name, names, _read: _any(r"build\.ninja|lock", names), build=True)
    sources = Shape(r"[\w.-]+\.(cu|cuh|inc|cpp|h)")
    built = (
        ("cached_ops", Shape(r"[\w.-]+\.lock", ((name, build), ("tmp", Shape(r"[\w.-]+\.lock"))))),
        ("generated", replace(sources, directories=((name, sources),))),
    )
    architectures = (r"[0-9]{2,3}[af]?(_[0-9]{2,3}[af]?)*", Shape(directories=built))
    return Shape(directories=(architectures, (r"[0-9]+\.[0-9]+[\w.+]*", Shape(directories=(architectures,)))))


def _cuda(dedicated: bool) -> Shape:
    if not dedicated:
        return Shape()
    level = Shape(directories=(("[0-9a-f]", Shape("[0-9a-f]{4,16}")),))
    return Shape("index", (("[0-9a-f]", level),))
