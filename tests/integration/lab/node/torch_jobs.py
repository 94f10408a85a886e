"""Real PyTorch programs for the opt-in tests: torch_jobs.py KIND [ARGUMENT]. Each touches /root/up-* when set."""

import ctypes
import os
import signal
import subprocess
import sys
import time

import fuse
import torch

KIND, ARGUMENT = [*sys.argv[1:], ""][:2]
RANK = os.environ.get("LOCAL_RANK", "")
GIB = 1 << 30


def up():
    open(f"/root/up-{KIND}{RANK}", "w").close()


def idle():
    while True:
        time.sleep(1000)


def take(gib):
    return torch.ones(gib * GIB, dtype=torch.uint8, device="cuda")


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        if KIND == "orphans" and index:
            idle()  # a worker that is busy never notices that its parent has died
        return torch.zeros(4)


def live():
    _memory = take(8)
    up()
    idle()


def zombie():
    _memory = take(10)
    up()
    ctypes.CDLL(None).syscall({"x86_64": 60}.get(os.uname().machine, 93), 0)


def orphans():
    _memory = take(6)
    _batches = iter(torch.utils.data.DataLoader(Batches(), num_workers=2))
    next(_batches)
    up()
    os.kill(os.getpid(), signal.SIGKILL)


def mapped():
    """A fork that has closed every descriptor, and shows the card only as a mapping."""
    _memory = take(1)
    if os.fork() == 0:
        os.closerange(3, 1024)
        up()
        idle()
    os._exit(0)


def stuck():
    file = os.open(fuse.start("/run/dead", "stuck") + "/file", os.O_RDONLY)
    _memory = take(4)
    up()
    os.read(file, 1)


def pinned():
    _memory = take(20), torch.empty(32 * GIB, dtype=torch.uint8, pin_memory=True)
    up()
    idle()


def rank():
    memory = take(2)
    asked = []
    if ARGUMENT == "save":
        signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
    for _batch in torch.utils.data.DataLoader(Batches(), num_workers=2):
        up()
        if asked:
            time.sleep(2)
            torch.save(memory[:1024].cpu(), f"/root/checkpoint-{RANK}.pt")
            return
        time.sleep(0.05)


def spawned(number):
    _memory = take(1)
    open(f"/root/up-spawner{number}", "w").close()
    idle()


def spawner():
    for number in range(2):
        torch.multiprocessing.get_context("spawn").Process(target=spawned, args=(number,)).start()
    idle()


def exported():
    """Its memory lives on as a descriptor, in a program that knows nothing of CUDA."""
    take(1)
    cuda = ctypes.CDLL("libcuda.so.1")
    handle = ctypes.c_uint64()
    descriptor = ctypes.c_int()
    properties = (ctypes.c_int * 8)(1, 1, 1, 0)  # pinned, exportable as a descriptor, on device 0
    assert cuda.cuMemCreate(ctypes.byref(handle), ctypes.c_size_t(2 * GIB), properties, ctypes.c_uint64(0)) == 0
    assert cuda.cuMemExportToShareableHandle(ctypes.byref(descriptor), handle, 1, ctypes.c_uint64(0)) == 0
    subprocess.Popen(["sleep", "infinity"], pass_fds=[descriptor.value], start_new_session=True)
    up()


def compile_once(function=lambda x: torch.relu(torch.sin(x) + 1).sum(0)):
    data = torch.ones(64, 64, device=ARGUMENT)
    assert torch.allclose(torch.compile(function)(data), function(data))
    print("compiled and ran")


def compile_twice():
    compile_once()
    up()
    while not os.path.exists("/root/go"):
        time.sleep(0.05)
    compile_once(lambda x: torch.cos(x * 3).amax(1))
    open("/root/compiled-again", "w").close()


def extension():
    """Its compiler waits while /root/hold exists, so that a test can end the job in mid-build."""
    from torch.utils.cpp_extension import load_inline

    os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:/usr/bin"
    os.environ["CXX"] = "/root/c++"
    load_inline("ext", ["int f() { return 1; }"], is_python_module=False, no_implicit_headers=True)
    print("built and loaded")


if __name__ == "__main__":
    globals()[KIND]()
