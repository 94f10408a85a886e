"""A real process that holds lab GPUs the way a CUDA process holds real ones: holder.py KIND [NAME=VALUE ...]."""

import ctypes
import fcntl
import mmap
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

import fuse

LEDGER = "/dev/.gpu"
KIND = sys.argv[1]
OPTIONS = dict(word.split("=", 1) for word in sys.argv[2:] if "=" in word)
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
never_free = ctypes.create_string_buffer(64)  # a mutex
descriptors = []
ledgers = []
channels = []  # the host memory that it shares with its cards: a small mapping, then a large one
workers = []


def rename(name):
    libc.prctl(15, os.fsencode(name), 0, 0, 0)


def node_pid():
    return int(os.readlink(f"{LEDGER}/proc/self"))


def born():
    with open(f"{LEDGER}/born/{OPTIONS.get('tag', 'untagged')}", "a") as births:
        births.write(f"{node_pid()}\n")


def idle():
    while True:
        time.sleep(1000)


def map_file(path, directory=None):
    descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
    libc.mmap(None, 1, 1, 1, descriptor, 0)
    os.close(descriptor)


def open_cards():
    minors = [int(minor) for minor in OPTIONS["minors"].split(",")]
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        minors = [int(uuid[-12:]) ^ 1 for uuid in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
    descriptors.extend(os.open(f"/dev/nvidia{minor}", os.O_PATH) for minor in minors)
    return minors


def detached_tree():
    """A user other than root may make one only in namespaces of a child's own."""
    if os.getuid() == 0:
        return libc.syscall(428, -100, f"{LEDGER}/tree".encode(), 1)
    near, far = socket.socketpair()
    if (child := os.fork()) == 0:
        libc.unshare(0x10020000)
        socket.send_fds(far, [b"x"], [libc.syscall(428, -100, f"{LEDGER}/tree".encode(), 1)])
        os._exit(0)
    os.waitpid(child, 0)
    return socket.recv_fds(near, 1, 1)[1][0]


def map_channels(tree):
    descriptor = os.open("dev/nvidiactl", os.O_RDONLY, dir_fd=tree)
    for size in (2 << 20, 4 << 20):
        channels.append(mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY))
    os.close(descriptor)


def send_work(channel=0):
    """As a kernel's launch does, it counts one up there. With sign=still, it plays a driver that does not."""
    if channels and OPTIONS.get("sign") != "still":
        (sent,) = struct.unpack_from("Q", channels[channel])
        struct.pack_into("Q", channels[channel], 0, sent + 1)


def take_cards(mib, listed):
    # A device without a driver cannot be mapped. A plain file in a detached mount shows under the same path,
    # and counts as the card that the process has open.
    tree = detached_tree()
    for minor in open_cards():
        map_file(f"dev/nvidia{minor}", tree)
        ledger = os.open(f"{LEDGER}/{minor}", os.O_RDWR)
        descriptors.append(ledger)
        ledgers.append(ledger)
        for slot in range(64):
            try:
                fcntl.fcntl(ledger, 37, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, slot << 21, mib, 0))
            except BlockingIOError:
                continue
            charge = struct.pack("4Q", node_pid(), os.getpid(), os.stat("/proc/self/ns/pid").st_ino, listed)
            os.pwrite(ledger, charge, slot * len(charge))
            break
    for minor in filter(None, OPTIONS.get("touches", "").split(",")):  # as CUDA does with each card that it can see
        os.open(f"/dev/nvidia{minor}", os.O_PATH)
        map_file(f"dev/nvidia{minor}", tree)
    if listed and OPTIONS.get("sign") != "missing":
        map_channels(tree)
    os.close(tree)
    # The driver's thread is a native one. If it took the signal, Python's handler would wait for the main thread.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM} if KIND == "stopped" else ())
    thread = ctypes.c_void_p()
    libc.pthread_mutex_trylock(never_free)
    libc.pthread_create(ctypes.byref(thread), None, libc.pthread_mutex_lock, never_free)
    libc.pthread_setname_np(thread, b"cuda00001400006")
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def save_and_exit(seconds, writing):
    """Like a real rank, it cannot save once a loader worker has died."""
    with open(OPTIONS.get("checkpoint", "/root/checkpoint"), "w", buffering=1) as checkpoint:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if writing:
                checkpoint.write("weights\n")
            print("still here", flush=True)
            time.sleep(0.05)
        if not any(os.waitpid(worker, os.WNOHANG)[0] for worker in workers):
            checkpoint.write("complete\n")
    os._exit(0)


def save_otherwise(manner, seconds):
    """With no write of its own: through a mapping, or through a child's standard output."""
    pages = int(seconds * 20)
    if manner == "mmap":
        with open("/dev/shm/checkpoint", "w+b") as file:
            file.truncate(pages * mmap.PAGESIZE)
            memory = mmap.mmap(file.fileno(), 0)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1
            time.sleep(0.05)
    else:
        os.system(f"for page in $(seq {pages}); do echo weights; sleep 0.05; done >/root/weights")
    save_and_exit(0, False)


def handle_term():
    manner, _, seconds = OPTIONS.get("on_term", "die").partition(":")
    if manner == "ignore":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    elif manner == "flag":  # as real trainers do, for their loop to see
        events = open("/run/events", "a", buffering=1) if "events" in OPTIONS else sys.stdout  # noqa: SIM115
        signal.signal(signal.SIGTERM, lambda *_: print("asked to stop", file=events))
    elif manner in ("mmap", "redirect"):
        signal.signal(signal.SIGTERM, lambda *_: save_otherwise(manner, float(seconds)))
    elif manner != "die":
        signal.signal(signal.SIGTERM, lambda *_: save_and_exit(float(seconds), manner == "write"))


def fork_child(drop_memory=False):
    child = os.fork()
    if child == 0:
        for descriptor in ledgers if drop_memory else ():
            os.close(descriptor)
        if "child_starts" in OPTIONS:
            subprocess.Popen(["sh", OPTIONS["child_starts"]])
        born()
        idle()
    return child


def job():
    workers.extend(fork_child() for _ in range(int(OPTIONS.get("workers", 0))))
    if "starts" in OPTIONS:
        subprocess.Popen(["sh", OPTIONS["starts"]])
    handle_term()
    born()
    if "does" in OPTIONS:
        import habits

        habits.small_step = send_work
        print("step 1", flush=True)
        getattr(habits, OPTIONS["does"])()
    if "lifetime" in OPTIONS:
        time.sleep(float(OPTIONS["lifetime"]))
        os._exit(0)


def stopped():
    signal.signal(signal.SIGTERM, lambda *_: save_and_exit(0, False))
    born()
    os.kill(os.getpid(), signal.SIGSTOP)


def zombie():
    born()
    libc.syscall({"x86_64": 60}.get(os.uname().machine, 93), 0)  # exit, of this thread alone


def orphan(drop_memory=False):
    fork_child(drop_memory)
    os._exit(0)


def unowned():
    """The memory's descriptor is in flight on a socket: only the end of a process that shows nothing frees it."""
    near, far = socket.socketpair()
    socket.send_fds(near, [b"x"], descriptors)
    os.set_inheritable(far.fileno(), True)
    born()
    os.execv("/usr/bin/sleep", ["sleep", "infinity"])


def importer():
    """Memory that another process has passed to it: it shows nvidiactl, and no card."""
    for descriptor in ledgers:
        os.set_inheritable(descriptor, True)
    os.set_inheritable(os.open("/dev/nvidiactl", os.O_PATH), True)
    born()
    os.execv("/usr/bin/sleep", ["sleep", "infinity"])


def spawned_worker(title):
    take_cards(int(OPTIONS.get("mib", 1024)), listed=True)
    if title:  # as setproctitle does
        with open("/proc/self/stat") as stat:
            start, end = map(int, stat.read().split()[47:49])
        ctypes.memmove(start, title.encode().ljust(end - start, b"\0"), end - start)
    born()
    idle()


def engine():
    """Like an inference server, it has no card itself. Its workers are started with `spawn`."""
    import multiprocessing

    for _ in range(int(OPTIONS["workers"])):
        multiprocessing.get_context("spawn").Process(target=spawned_worker, args=(OPTIONS.get("title"),)).start()
    born()


def stuck():
    descriptor = os.open(f"{MOUNT}/file", os.O_RDONLY)
    born()
    os.read(descriptor, 1)


def exiting():
    """Its exit has to close a FUSE file some thousand times, which the server answers slowly or never."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    descriptor = os.open(f"{MOUNT}/file", os.O_RDONLY)
    for _ in range(int(float(OPTIONS.get("seconds", 0)) / fuse.SLOW_FLUSH_SECONDS)):
        os.dup(descriptor)
    born()


def jammed():
    """A page fault on a dead mount, with the memory lock held: reading this process's command line blocks."""
    address = ctypes.c_void_p
    libc.mmap.restype = address
    start = libc.mmap(None, 4096, 1, 2, os.open(f"{MOUNT}/file", os.O_RDONLY), 0)
    born()
    libc.mlock(address(start), 4096)


def launcher():
    """Like torchrun: it has started CUDA without a context, and passes SIGTERM on to its rank's whole group."""
    count = int(OPTIONS.get("ranks", 1))
    ranks = []

    def end_ranks(number):
        for rank in (rank for rank in ranks if rank.poll() is None):
            os.killpg(rank.pid, number)

    signal.signal(signal.SIGTERM, lambda *_: (end_ranks(signal.SIGTERM), os._exit(1)))
    store = socket.create_server(("127.0.0.1", 0))
    run = {"WORLD_SIZE": str(count), "MASTER_PORT": str(store.getsockname()[1]), "TORCHELASTIC_RUN_ID": "none"}
    for _ in range(1 + int(OPTIONS.get("restarts", 0))):
        variables = ({**os.environ, **run, "RANK": str(number)} for number in range(count))
        ranks[:] = [
            subprocess.Popen(["sh", OPTIONS["script"]], start_new_session=True, env=environment)
            for environment in variables
        ]
        born()
        while all(rank.poll() is None for rank in ranks):
            time.sleep(float(OPTIONS.get("interval", 0.02)))
        end_ranks(signal.SIGKILL)
    os._exit(1)


def saver():
    import saves

    def take():
        take_cards(1024, listed=True)

    getattr(saves, OPTIONS["saves"])(OPTIONS.get("checkpoint", "/root/checkpoint"), take, born)


def crowd():
    """For the benchmark: many threads, or many open files."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    threading.stack_size(1 << 16)
    for _ in range(int(OPTIONS.get("threads", 1)) - 1):
        threading.Thread(target=idle, daemon=True).start()
    for _ in range(int(OPTIONS.get("files", 0))):
        os.open("/etc/passwd", os.O_RDONLY)
    job()


BEHAVIOURS = {
    "crowd": crowd,
    "saver": saver,
    "launcher": launcher,
    "engine": engine,
    "importer": importer,
    "job": job,
    "init_only": job,
    "monitor": job,
    "bystander": job,
    "stopped": stopped,
    "zombie": zombie,
    "orphan": orphan,
    "mapped": lambda: orphan(drop_memory=True),
    "unowned": unowned,
    "stuck": stuck,
    "exiting": exiting,
    "slow": exiting,
    "jammed": jammed,
}


def main():
    global MOUNT
    if KIND in ("stuck", "exiting", "slow", "jammed"):
        MOUNT = OPTIONS.get("mount") or fuse.start(f"/run/fuse-{os.getpid()}", "stuck" if KIND == "jammed" else KIND)
    if "name" in OPTIONS:
        rename(OPTIONS["name"])
    if "torch" in OPTIONS:
        with open(f"/run/libtorch_cpu.{os.getpid()}.so", "w") as library:
            library.write("x")
        map_file(library.name)
    if "maps" in OPTIONS:
        map_file(OPTIONS["maps"])
    if "opens" in OPTIONS:
        os.open(OPTIONS["opens"], os.O_RDWR | os.O_CREAT)
    time.sleep(30 if os.path.exists(OPTIONS.get("slow_after", "")) else float(OPTIONS.get("imports", 0)))
    computing = time.monotonic() + float(OPTIONS.get("computes", 0))
    while time.monotonic() < computing:
        sum(range(100_000))
        time.sleep(0.005)
    if KIND == "monitor":
        open_cards()
    elif KIND in ("init_only", "launcher"):
        take_cards(4, listed=False)
    elif KIND not in ("bystander", "jammed", "crowd", "engine", "saver"):
        take_cards(int(OPTIONS.get("mib", 1024)), listed=KIND != "importer")
    if "uid" in OPTIONS:
        os.setuid(int(OPTIONS["uid"]))
    BEHAVIOURS[KIND]()
    idle()


if __name__ == "__main__":
    main()
