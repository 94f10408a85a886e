"""What a holder does with its time, as `does=NAME`: ways to hang, and healthy ways to look hung."""

import multiprocessing
import os
import queue
import select
import signal
import socket
import subprocess
import threading
import time


def _beside(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def deadlock():
    first, second, holding = threading.Lock(), threading.Lock(), threading.Barrier(2)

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
    monitor = compile(
        "while True: threading.Event().wait(0.1)", "/usr/lib/python3/dist-packages/tqdm/_monitor.py", "exec"
    )
    _beside(exec, monitor, {"threading": threading})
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
