"""A FUSE file system with one file, on which a process can really hang: fuse.py MOUNTPOINT MANNER."""

import ctypes
import os
import struct
import sys
import time

LOOKUP = 1
FORGET = 2
GETATTR = 3
OPEN = 14
READ = 15
RELEASE = 18
FLUSH = 25
INIT = 26
INTERRUPT = 36
BATCH_FORGET = 42
SLOW_FLUSH_SECONDS = 0.004
_DIRECT_IO = 1


def attributes(node):
    mode = 0o40755 if node == 1 else 0o100644
    return struct.pack("6Q10I", node, 4096, 8, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def serve(device, manner):
    unanswered = {FORGET, BATCH_FORGET, INTERRUPT, {"stuck": READ, "exiting": FLUSH}.get(manner)}
    while True:
        opcode, unique, node = struct.unpack_from("4xIQQ", os.read(device, 1 << 17))
        if opcode in unanswered:
            continue
        if opcode == FLUSH:
            time.sleep(SLOW_FLUSH_SECONDS if manner == "slow" else 0)
        body = {
            INIT: struct.pack("4I2H2I36x", 7, 31, 0, 0, 0, 0, 4096, 0),
            LOOKUP: struct.pack("4Q2I", 2, 0, 0, 0, 0, 0) + attributes(2),
            GETATTR: struct.pack("Q2I", 0, 0, 0) + attributes(node),
            OPEN: struct.pack("Q2I", 0, _DIRECT_IO, 0),
            RELEASE: b"",
            FLUSH: b"",
        }.get(opcode)
        os.write(device, struct.pack("IiQ", 16 + len(body or b""), -38 if body is None else 0, unique) + (body or b""))


def mount(point):
    os.makedirs(point, exist_ok=True)
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"lab", point.encode(), b"fuse", 0, options):
        raise OSError(ctypes.get_errno(), "mount")
    return device


def start(point, manner):
    """Serve from a process that is no relative of the caller."""
    device = mount(point)
    middle = os.fork()
    if middle == 0:
        if os.fork() == 0:
            os.dup2(device, 0)
            os.execv(sys.executable, [sys.executable, "-S", __file__, "-", manner])
        os._exit(0)
    os.waitpid(middle, 0)
    os.close(device)
    return point


if __name__ == "__main__":
    serve(0 if sys.argv[1] == "-" else mount(sys.argv[1]), sys.argv[2])
