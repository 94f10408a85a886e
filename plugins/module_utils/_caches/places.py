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
    uid: int = 0  # the user who has pointed us to this path

    def encoded(self) -> str:
        """Return the place as a text for its way through the controller.

        The controller carries only Unicode, and must never meet a template in a container's path.
        """
        return f"{self.kind}:{self.chosen:d}:{self.uid}:{quote(os.fsencode(self.path))}"

    @classmethod
    def decode(cls, text: str) -> CachePlace:
        kind, chosen, uid, path = text.split(":", 3)
        return cls(kind, os.fsdecode(unquote_to_bytes(path)), chosen == "1", int(uid))

    @property
    def dedicated(self) -> bool:
        """Tell whether the path has a name that only this kind of cache gets."""
        return bool(re.fullmatch(_DEFAULT_NAMES.get(self.kind, ""), self.path, re.DOTALL))


def defaults(homes: Iterable[tuple[int, str]]) -> Iterator[CachePlace]:
    """Yield the places where caches are by default. `homes` has each user's uid and home directory."""
    for directory in ("/tmp", "/var/tmp", "/usr/tmp"):
        yield CachePlace(TEMPORARY, directory)
    for uid, home in homes:
        yield from (place._replace(uid=uid) for place in _under_home(home, f"{home}/.cache"))


def given(path: str) -> list[CachePlace]:
    """Return the places that a path from the option `paths` may stand for."""
    # The name torch_compile_cache is the only proof of vLLM's cache, so the root must be its parent.
    path = posixpath.normpath(path).removesuffix("/torch_compile_cache") or "/"
    named = [CachePlace(kind, path, chosen=True) for kind in _DEFAULT_NAMES if CachePlace(kind, path).dedicated]
    return [*(named or [CachePlace(GIVEN, path, chosen=True)]), CachePlace(TEMPORARY, path)]


def of_environment(variables: Mapping[str, str], cwd: str) -> list[CachePlace]:
    """Return the places of the caches that a process with this environment and working directory uses."""
    return _absolute([*_implied_by(variables), *_named_by(variables)], cwd)


def _implied_by(variables: Mapping[str, str]) -> Iterator[CachePlace]:
    """Yield the default places that follow from a process's home, temporary directory and user name."""
    if home := variables.get("HOME"):
        yield from _under_home(home, variables.get("XDG_CACHE_HOME") or f"{home}/.cache")
    temporary = _first_set(variables, "TMPDIR", "TEMP", "TMP") or "/tmp"
    yield CachePlace(TEMPORARY, temporary)
    if user := _first_set(variables, "LOGNAME", "USER", "LNAME", "USERNAME"):
        yield CachePlace("inductor", f"{temporary}/torchinductor_{re.sub(r'[/:*?<>|]', '_', user)}")


def _named_by(variables: Mapping[str, str]) -> Iterator[CachePlace]:
    """Yield the places to which the tools' own variables point."""
    if "TORCHINDUCTOR_CACHE_DIR" in variables:  # an empty value means the working directory
        yield CachePlace("inductor", variables["TORCHINDUCTOR_CACHE_DIR"], chosen=True)
    if triton_home := variables.get("TRITON_HOME"):
        yield CachePlace("triton", f"{triton_home}/.triton/cache")
    kinds = {"TRITON_CACHE_DIR": "triton", "TORCH_EXTENSIONS_DIR": "extensions", "CUDA_CACHE_PATH": "cuda"}
    for name, kind in kinds.items():
        if path := variables.get(name):
            yield CachePlace(kind, path, chosen=True)
    if root := variables.get("VLLM_CACHE_ROOT"):
        yield CachePlace("vllm", variables.get("HOME", "") + root[1:] if root.startswith("~") else root, chosen=True)
    if workspace := variables.get("FLASHINFER_WORKSPACE_BASE"):
        yield CachePlace("flashinfer", f"{workspace}/.cache/flashinfer")


def _first_set(variables: Mapping[str, str], *names: str) -> str:
    return next((variables[name] for name in names if variables.get(name)), "")


def of_commands(commands: Iterable[Sequence[str]], cwd: str) -> list[CachePlace]:
    """Return the places that vLLM's `cache_dir` names on these command lines.

    It is written as in `--compilation-config '{"cache_dir": "/x"}'` or `-O.cache_dir=/x`.
    """
    pattern = (
        r"""(?:^| )(?:-O|-cc|--compilation[-_]config)(?:\.cache_dir[= ](\S+)|[= ].*?cache_dir["']: *["']([^"']+))"""
    )
    matches = (re.search(pattern, " ".join(argv)) for argv in commands)
    return _absolute([CachePlace("vllm", match[1] or match[2], chosen=True) for match in matches if match], cwd)


def _absolute(places: Iterable[CachePlace], cwd: str) -> list[CachePlace]:
    absolute = (place._replace(path=posixpath.normpath(posixpath.join(cwd, place.path))) for place in places)
    return [place for place in absolute if place.path.startswith("/")]


def _under_home(home: str, cache_home: str) -> Iterator[CachePlace]:
    home = home.rstrip("/")
    yield CachePlace("triton", f"{home}/.triton/cache")
    yield CachePlace("flashinfer", f"{home}/.cache/flashinfer")
    yield CachePlace("cuda", f"{home}/.nv/ComputeCache")
    yield CachePlace("extensions", os.path.join(cache_home, "torch_extensions"))
    yield CachePlace("vllm", os.path.join(cache_home, "vllm"))
