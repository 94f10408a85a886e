# SPDX-License-Identifier: GPL-3.0-or-later
"""Where caches are: by default, and where a job's environment points."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

TEMPORARY = "tmp"  # not a cache: a directory that may have torchinductor_* directories in it
GIVEN = "given"  # a user's path, which may be a cache of any kind
_DEFAULT_NAMES = {
    "inductor": r".*/torchinductor_[^/]+",
    "triton": r".*/\.triton/cache",
    "extensions": r".*/torch_extensions",
    "vllm": r".*/\.cache/vllm",
    "cuda": r".*/ComputeCache",
    "flashinfer": r".*/\.cache/flashinfer",
}
KINDS = tuple(_DEFAULT_NAMES)


class CachePlace(NamedTuple):
    """A path at which a cache may be."""

    kind: str
    path: str
    chosen: bool = False  # somebody named this very path, so it may be a link
    uid: int = 0  # whose word it is

    def encoded(self) -> str:
        """For the way through the controller, which carries only Unicode and must not meet a template."""
        return f"{self.kind}:{self.chosen:d}:{self.uid}:{quote(os.fsencode(self.path))}"

    @classmethod
    def decode(cls, text: str) -> CachePlace:
        kind, chosen, uid, path = text.split(":", 3)
        return cls(kind, os.fsdecode(unquote_to_bytes(path)), chosen == "1", int(uid))

    @property
    def dedicated(self) -> bool:
        return bool(re.fullmatch(_DEFAULT_NAMES.get(self.kind, ""), self.path, re.DOTALL))


def defaults(homes: Iterable[tuple[int, str]]) -> Iterator[CachePlace]:
    for directory in ("/tmp", "/var/tmp", "/usr/tmp"):
        yield CachePlace(TEMPORARY, directory)
    for uid, home in homes:
        yield from (place._replace(uid=uid) for place in _under_home(home, f"{home}/.cache"))


def given(path: str) -> list[CachePlace]:
    path = posixpath.normpath(path).removesuffix("/torch_compile_cache") or "/"  # that name is vLLM's only proof
    named = [CachePlace(kind, path, chosen=True) for kind in _DEFAULT_NAMES if CachePlace(kind, path).dedicated]
    return [*(named or [CachePlace(GIVEN, path, chosen=True)]), CachePlace(TEMPORARY, path)]


def of_environment(variables: Mapping[str, str], cwd: str) -> list[CachePlace]:
    """The caches that a process with this environment uses."""
    home = variables.get("HOME", "")
    found = list(_under_home(home, variables.get("XDG_CACHE_HOME") or f"{home}/.cache")) if home else []
    temporary = next((variables[name] for name in ("TMPDIR", "TEMP", "TMP") if variables.get(name)), "/tmp")
    found.append(CachePlace(TEMPORARY, temporary))
    user = next((variables[name] for name in ("LOGNAME", "USER", "LNAME", "USERNAME") if variables.get(name)), "")
    if user:
        found.append(CachePlace("inductor", f"{temporary}/torchinductor_{re.sub(r'[/:*?<>|]', '_', user)}"))
    if "TORCHINDUCTOR_CACHE_DIR" in variables:  # empty means the working directory
        found.append(CachePlace("inductor", variables["TORCHINDUCTOR_CACHE_DIR"], chosen=True))
    if variables.get("TRITON_HOME"):
        found.append(CachePlace("triton", f"{variables['TRITON_HOME']}/.triton/cache"))
    named = {"TRITON_CACHE_DIR": "triton", "TORCH_EXTENSIONS_DIR": "extensions", "CUDA_CACHE_PATH": "cuda"}
    found += [CachePlace(kind, variables[name], chosen=True) for name, kind in named.items() if variables.get(name)]
    if variables.get("VLLM_CACHE_ROOT"):
        root = variables["VLLM_CACHE_ROOT"]
        found.append(CachePlace("vllm", home + root[1:] if root.startswith("~") else root, chosen=True))
    if variables.get("FLASHINFER_WORKSPACE_BASE"):
        found.append(CachePlace("flashinfer", f"{variables['FLASHINFER_WORKSPACE_BASE']}/.cache/flashinfer"))
    return _absolute(found, cwd)


def of_commands(commands: Iterable[Sequence[str]], cwd: str) -> list[CachePlace]:
    """vLLM's `cache_dir`, as in `--compilation-config '{"cache_dir": "/x"}'` or `-O.cache_dir=/x`."""
    pattern = (
        r"""(?:^| )(?:-O|-cc|--compilation[-_]config)(?:\.cache_dir[= ](\S+)|[= ].*?cache_dir["']: *["']([^"']+))"""
    )
    matches = filter(None, (re.search(pattern, " ".join(argv)) for argv in commands))
    return _absolute([CachePlace("vllm", match[1] or match[2], chosen=True) for match in matches], cwd)


def _absolute(found: Iterable[CachePlace], cwd: str) -> list[CachePlace]:
    absolute = (place._replace(path=posixpath.normpath(posixpath.join(cwd, place.path))) for place in found)
    return [place for place in absolute if place.path.startswith("/")]


def _under_home(home: str, cache_home: str) -> Iterator[CachePlace]:
    home = home.rstrip("/")
    yield CachePlace("triton", f"{home}/.triton/cache")
    yield CachePlace("flashinfer", f"{home}/.cache/flashinfer")
    yield CachePlace("cuda", f"{home}/.nv/ComputeCache")
    yield CachePlace("extensions", os.path.join(cache_home, "torch_extensions"))
    yield CachePlace("vllm", os.path.join(cache_home, "vllm"))
