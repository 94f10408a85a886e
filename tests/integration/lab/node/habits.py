"""What a holder does with its time, as `does=NAME`: ways to hang, and healthy ways to look hung."""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import faulthandler
import fcntl
import functools
import http.client
import http.server
import itertools
import mmap
import multiprocessing
import os
import queue
import select
import shutil
import signal
import socket
import subprocess
import threading
import time

small_step = None  # sends the card one piece of work; the holder sets it
_LIKE_NVIDIA_SMI = ["python3", "-S", "-c", "import json; print('0 %, 1024 MiB' * 150)"]


def _beside(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def deadlock():
    first = threading.Lock()
    second = threading.Lock()
    holding = threading.Barrier(2)

    def prefetch():
        with second:
            holding.wait()
            first.acquire()

    with first:
        _beside(prefetch)
        holding.wait()
        second.acquire()


def empty_queue():
    queue.Queue().get()


def among_many_threads():
    for _ in range(300):
        _beside(threading.Event().wait)
    empty_queue()


def silent_child():
    batches = multiprocessing.Queue()
    multiprocessing.Process(target=deadlock).start()
    batches.get()


def own_connection():
    server = socket.create_server(("127.0.0.1", 0))
    near = socket.create_connection(server.getsockname())
    _far = server.accept()
    select.select([near], [], [])


def progress_bar():
    """Beside a library's thread that wakes often."""
    _beside(_in_library("tqdm/_monitor.py", lambda: _every(0.1, int)))
    empty_queue()


def trickle():
    def log():
        with open("/root/run.wandb", "ab", 0) as file:
            while True:
                file.write(b"x" * 205)
                time.sleep(0.1)

    _beside(log)
    deadlock()


def spin():
    while True: pass  # fmt: skip  # noqa: E701 (one line, so one stack)


def count():
    """It has a spin's totals: no output, no I/O and no new memory."""
    while True:
        sum(number * number for number in range(10**9))


def compile_in_a_child():
    _beside(subprocess.run, ["sh", "-c", "while :; do :; done"]).join()


def sleep_in_a_child():
    subprocess.run(["sleep", "1000"])


def sleep_in_a_thread():
    _beside(time.sleep, 1000).join()


def serve():
    socket.create_server(("127.0.0.1", 0)).accept()


def serve_in_a_thread():
    _beside(serve).join()


def download():
    socket.create_connection(("127.0.0.1", 8080)).recv(1)


def read_input():
    os.read(0, 1)


def alarm():
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.alarm(1000)
    empty_queue()


def _every(seconds, function):
    while True:
        time.sleep(seconds)
        function()


def logging_thread():
    _beside(_every, 0.5, lambda: print("still alive", flush=True))
    empty_queue()


class _Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"steps 1\n")

    def log_message(self, *_):
        pass


def metrics_thread():
    _beside(http.server.ThreadingHTTPServer(("127.0.0.1", 8101), _Page).serve_forever)
    empty_queue()


def tracebacks():
    faulthandler.dump_traceback_later(1, repeat=True)
    _beside(_every, 1, int)
    deadlock()


def dead_producer():
    batches = queue.Queue()
    while True:
        with contextlib.suppress(queue.Empty):
            batches.get(timeout=1)


def asyncio_event():
    async def wait():
        await asyncio.Event().wait()

    asyncio.run(wait())


def dead_mount():
    import fuse

    os.read(os.open(f"{fuse.start(f'/run/fuse-{os.getpid()}', 'stuck')}/file", os.O_RDONLY), 1)


def pool():
    multiprocessing.get_context("fork").Pool(2).apply(empty_queue)


def pipeline(step=empty_queue):
    """Threads and queues with timed waits."""
    queues = [queue.Queue(4) for _ in range(3)]

    def stage(source, work, sink):
        while True:
            with contextlib.suppress(queue.Empty, queue.Full):
                source.get(timeout=0.5) if source else None
                work()
                sink.put(1, timeout=0.5)

    for source, work, sink in zip([None, *queues], [int, step, int], queues):
        _beside(stage, source, work, sink)
    while True:
        with contextlib.suppress(queue.Empty):
            queues[-1].get(timeout=1)


def unused_web_server():
    async def serve_for_ever():
        await (await asyncio.start_server(print, "127.0.0.1", 0)).serve_forever()

    asyncio.run(serve_for_ever())


def message_server():
    """As ZeroMQ does, it waits on an eventfd. A native thread has a name of torch.distributed's."""
    thread = ctypes.c_void_p()
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(thread), None, libc.pause, None)
    libc.pthread_setname_np(thread, b"pt_gloo_runloop")
    select.select([libc.eventfd(0, 0)], [], [])


def on_cue():
    cue = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: cue.set())
    while cue.wait():
        cue.clear()


def answers_requests():
    with socket.create_server(("127.0.0.1", 8102)) as server:
        while True:
            server.accept()[0].close()


def answers_in_threads():
    http.server.ThreadingHTTPServer(("127.0.0.1", 8103), _Page).serve_forever()


def rare_steps():
    _every(1.5, lambda: print("step", flush=True))


def silent_steps():
    _every(1.5, lambda: sum(range(10**6)))


def tokenise():
    for _ in itertools.count():
        with mmap.mmap(-1, 1 << 20) as tokens:
            tokens.write(b"x" * len(tokens))
        time.sleep(0.02)


def save_in_a_thread():
    with open(f"/root/model-{os.getpid()}.ckpt", "wb", 0) as file:
        _beside(_every, 0.2, lambda: file.write(b"x" * 1000)).join()


def _transfer(move):
    with socket.create_connection(("127.0.0.1", 8104)) as peer:
        while True:
            move(peer)
            time.sleep(0.1)


def slow_download():
    _transfer(lambda peer: peer.recv(1 << 14))


def upload_by_a_logger():
    """The main thread waits for a thread that has a logging library's file name."""
    _beside(_in_library("wandb/sender.py", lambda: _transfer(lambda peer: peer.sendall(b"x" * (1 << 14))))).join()


def steps_in_a_thread():
    _beside(_every, 1.5, small_step)
    empty_queue()


def steps_on_a_timed_get():
    while True:
        with contextlib.suppress(queue.Empty):
            queue.Queue().get(timeout=1.5)
        small_step()


def steps_when_poked():
    """It looks deadlocked throughout: the step comes from a thread that is taken for a progress bar's."""

    def obey():
        if os.path.exists("/root/poke"):
            small_step()
            os.unlink("/root/poke")

    _beside(_in_library("tqdm/_monitor.py", lambda: _every(0.1, obey)))
    empty_queue()


def stirs_a_large_mapping():
    """As a rank does while it waits in NCCL."""
    _beside(_every, 0.5, lambda: small_step(channel=1))
    empty_queue()


def _in_library(file, function):
    """Return a function that calls this one from a frame in that library's file."""
    code = compile("function()", f"/usr/lib/python3/dist-packages/{file}", "exec")
    return functools.partial(exec, code, {"function": function})


class _Service(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(503 if self.path == "/down" else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def _keep_asking(path="/", keeps_its_connection=False):
    service = http.client.HTTPConnection("127.0.0.1", 8105)
    while True:
        service.request("GET", path)
        service.getresponse().read()
        if not keeps_its_connection:
            service.close()
        time.sleep(2)


def asks_a_judge():
    concurrent.futures.ThreadPoolExecutor().submit(_keep_asking).result()


def asks_on_one_connection():
    concurrent.futures.ThreadPoolExecutor().submit(_keep_asking, keeps_its_connection=True).result()


def beside_a_logger():
    _beside(_in_library("mlflow/system_metrics/monitor.py", lambda: _keep_asking(keeps_its_connection=True)))
    empty_queue()


def retries_a_503():
    _keep_asking("/down")


def polls_a_lock():
    with open(f"/root/{os.getpid()}.lock", "w") as held, open(held.name) as wanted:
        fcntl.flock(held, fcntl.LOCK_EX)
        while True:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(wanted, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.05)


def polls_a_lock_in_a_pool():
    code = compile("while True: time.sleep(0.05)", "/usr/lib/python3/dist-packages/filelock/_api.py", "exec")
    concurrent.futures.ThreadPoolExecutor().submit(exec, code, {"time": time}).result()


def prints_without_workers():
    while not threading.Event().wait(1):
        print("waiting for 4 workers", flush=True)


def _nvidia_smi():
    return ["nvidia-smi"] if shutil.which("nvidia-smi") else _LIKE_NVIDIA_SMI


def crashed_beside_a_monitor():
    threading.Thread(target=_every, args=(3, lambda: subprocess.run(_nvidia_smi(), capture_output=True))).start()
    raise RuntimeError("the loss is NaN")


def beside_a_monitors_loop():
    subprocess.Popen(["sh", "-c", 'while true; do "$@"; date; sleep 3; done | tee /root/gpu.log', "-", *_nvidia_smi()])
    empty_queue()


def prints_tables():
    """With the bytes and the page faults of `nvidia-smi -l 1` beside an H200."""
    while True:
        with mmap.mmap(-1, 243 * mmap.PAGESIZE) as memory:
            memory.write(bytes(len(memory)))
        print("x" * 27_000, flush=True)
        time.sleep(1)


def sleeps_beside_its_server():
    """As Gradio does."""
    _beside(unused_web_server)
    _every(0.1, int)


def the_outside():
    """Holds no card: the clients, the scraper, the service and the file server of the habits above."""

    def talk(peer):
        _beside(_every, 0.05, lambda: peer.sendall(b"x" * (1 << 13)))
        while peer.recv(1 << 16):
            pass

    def visit():
        for port in (8101, 8102, 8103):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1) as server:
                server.sendall(b"GET / HTTP/1.0\r\n\r\n")
                server.recv(1000)

    _beside(http.server.ThreadingHTTPServer(("127.0.0.1", 8105), _Service).serve_forever)
    _beside(_every, 1, visit)
    with socket.create_server(("127.0.0.1", 8104)) as server:
        while True:
            _beside(talk, server.accept()[0])
