# SPDX-License-Identifier: GPL-3.0-or-later
"""The few Linux calls that Python 3.9 lacks."""

from __future__ import annotations

import ctypes
import os
import signal
import struct
from typing import NamedTuple

CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000
CLONE_NEWUSER = 0x10000000

_AT_FDCWD = -100
_AT_EMPTY_PATH = 0x1000
_AT_STATX_DONT_SYNC = 0x4000
_STATX_WANTED = 0x341  # type, time of change, inode, size
_STATX_BIRTH = 0x800
# These system calls have the same numbers on every architecture.
_OPEN_TREE = 428
_MOVE_MOUNT = 429
_FSCONFIG = 431
_FSPICK = 433
_PIDFD_GETFD = 438
_MOUNT_SETATTR = 442
_MOUNT_ATTR_NODEV = 0x4
_MOUNT_ATTR_NOSYMFOLLOW = 0x200000
_RENAME_NOREPLACE = 1
_RENAME_EXCHANGE = 2
_OPEN_TREE_CLONE = 1
_FSCONFIG_SET_STRING = 1
_FSCONFIG_RECONFIGURE = 7
_MOVE_MOUNT_BOTH_BY_DESCRIPTOR = 0x44
_MS_BIND = 1 << 12
_MS_PRIVATE = 1 << 18
_MNT_DETACH = 2
_PR_SET_PDEATHSIG = 1
_STATX = 332 if os.uname().machine == "x86_64" else 291  # 291 is for aarch64

_libc = ctypes.CDLL(None, use_errno=True)


class FileIdentity(NamedTuple):
    """The fields of statx that we use."""

    mode: int
    inode: int
    size: int
    modified: int  # seconds since the epoch
    rdev_major: int
    rdev_minor: int
    dev_major: int
    dev_minor: int


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def identify(path: str) -> FileIdentity | None:
    """Return a file's identity from the kernel's cache, or None. A plain stat would hang on a file of a dead mount."""
    buffer = ctypes.create_string_buffer(256)
    if _libc.syscall(_STATX, _AT_FDCWD, os.fsencode(path), _AT_STATX_DONT_SYNC, _STATX_WANTED, buffer):
        return None
    return FileIdentity(*struct.unpack_from("=28xH2xQQ64xq8x4I", buffer))


def birth(path: str) -> int:
    """Return when a file was made, in nanoseconds since the epoch, or 0 if its file system does not say."""
    buffer = ctypes.create_string_buffer(256)
    if _libc.syscall(_STATX, _AT_FDCWD, os.fsencode(path), _AT_STATX_DONT_SYNC, _STATX_BIRTH, buffer):
        return 0
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", buffer)
    return int(seconds * 10**9 + nanoseconds) if known & _STATX_BIRTH else 0


def setns(pidfd: int, kinds: int) -> None:
    _checked(_libc.setns(pidfd, kinds))


def die_with_parent() -> None:
    _checked(_libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0))


def ptrace(request: int, pid: int, data: int = 0) -> bool:
    return bool(_libc.ptrace(request, pid, None, ctypes.c_void_p(data)) == 0)


def copy_descriptor(pidfd: int, descriptor: int) -> int:
    """Return a descriptor of ours for what another process has open."""
    return _checked(_libc.syscall(_PIDFD_GETFD, pidfd, descriptor, 0))


def socket_option(descriptor: int, level: int, name: int, size: int) -> bytes:
    """Read an option of a socket by its descriptor.

    Making a Python socket object could change the flags that we share with the socket's owner.
    """
    buffer = ctypes.create_string_buffer(size)
    length = ctypes.c_uint(size)
    _checked(_libc.getsockopt(descriptor, level, name, buffer, ctypes.byref(length)))
    return buffer.raw[: length.value]


def rename_to_new(source: int, name: str, target: int, new_name: str) -> None:
    """Move a file from one open directory to another. Raise FileExistsError rather than replace anything."""
    _checked(_libc.renameat2(source, os.fsencode(name), target, os.fsencode(new_name), _RENAME_NOREPLACE))


def swap_paths(path: str, other_path: str) -> None:
    _checked(_libc.renameat2(_AT_FDCWD, os.fsencode(path), _AT_FDCWD, os.fsencode(other_path), _RENAME_EXCHANGE))


def clone_mount(directory: int) -> int:
    """Return a descriptor for a detached copy of the mount at an open directory."""
    return _checked(_libc.syscall(_OPEN_TREE, directory, b"", _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_EMPTY_PATH))


def make_inert(mount: int) -> None:
    """Have a detached mount follow no link, open no device and receive no other mount."""
    settings = struct.pack("4Q", _MOUNT_ATTR_NODEV | _MOUNT_ATTR_NOSYMFOLLOW, 0, _MS_PRIVATE, 0)
    _checked(_libc.syscall(_MOUNT_SETATTR, mount, b"", _AT_EMPTY_PATH, settings, ctypes.c_size_t(len(settings))))


def attach_mount(mount: int, directory: int) -> None:
    _checked(_libc.syscall(_MOVE_MOUNT, mount, b"", directory, b"", _MOVE_MOUNT_BOTH_BY_DESCRIPTOR))


def set_mount_option(path: str, name: str, value: str) -> None:
    """Set one option of the mount at `path`. Unlike a remount, this leaves flags such as nosuid as they are."""
    context = _checked(_libc.syscall(_FSPICK, _AT_FDCWD, os.fsencode(path), 0))
    try:
        _checked(_libc.syscall(_FSCONFIG, context, _FSCONFIG_SET_STRING, name.encode(), value.encode(), 0))
        _checked(_libc.syscall(_FSCONFIG, context, _FSCONFIG_RECONFIGURE, None, None, 0))
    finally:
        os.close(context)


def bind(source: str, target: str) -> None:
    _checked(_libc.mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(_MS_BIND), None))


def make_private(path: str) -> None:
    _checked(_libc.mount(None, os.fsencode(path), None, ctypes.c_ulong(_MS_PRIVATE), None))


def unmount(path: str) -> None:
    _checked(_libc.umount2(os.fsencode(path), _MNT_DETACH))
