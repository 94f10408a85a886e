"""The ways in which jobs save. holder.py runs one as `saves=NAME`; each leaves a whole checkpoint or none."""

import os
import signal
import socket
import sys
import threading
import time

CHUNK = os.urandom(1 << 16)
CHUNKS = 40
SIZE = len(CHUNK) * CHUNKS


def write(path, seconds=2):
    with open(path, "wb", 0) as file:
        for _ in range(CHUNKS):
            file.write(CHUNK)
            time.sleep(seconds / CHUNKS)


def under_way(path, take_cards, born):
    """With no handler, as is Python's default."""
    take_cards()
    if begins := next((word[7:] for word in sys.argv if word.startswith("begins=")), None):
        born()
        with open(path, "wb", 0) as file:  # slowly, until that file says that the reset is about to come
            for _ in range(CHUNKS):
                file.write(CHUNK)
                any(time.sleep(0.07) or os.path.exists(begins) for _ in range(30))
        return
    threading.Timer(0.1, born).start()
    write(path, 3)


def deaf(path, take_cards, born):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    under_way(path, take_cards, born)


def in_a_child(path, take_cards, born):
    """The handler hands the save to a child, as an asynchronous checkpoint does, and exits."""

    def handler(*_):
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            write(path)
        time.sleep(0.2)
        os._exit(0)

    take_cards()
    signal.signal(signal.SIGTERM, handler)
    born()


def upload(path, take_cards, born):
    """The bytes go through send(), to a server outside the job."""

    def handler(*_):
        with socket.create_connection(("127.0.0.1", 9000)) as server:
            for _ in range(CHUNKS):
                server.sendall(CHUNK * 16)
                time.sleep(0.1)
        write(path, 0)
        os._exit(0)

    take_cards()
    signal.signal(signal.SIGTERM, handler)
    born()


def through_the_parent(path, take_cards, born, joins=False):
    """Two ranks send their shards to a parent that has no card. No shard fits into a pipe."""
    ranks = []
    for _ in range(2):
        reader, writer = os.pipe()
        if (rank := os.fork()) == 0:
            take_cards()
            signal.signal(signal.SIGTERM, lambda *_, to=writer: (os.write(to, CHUNK * (CHUNKS // 2)), os._exit(0)))
            born()
            return
        os.close(writer)
        ranks.append((rank, reader))
    shards = b""
    for rank, reader in ranks:
        while len(shards) < SIZE // 2 * (1 + ranks.index((rank, reader))) and (more := os.read(reader, 1 << 16)):
            shards += more
        if joins:
            os.waitpid(rank, 0)
    with open(path, "wb") as file:
        file.write(shards)
    os._exit(0)


def through_a_parent_that_joins(path, take_cards, born):
    through_the_parent(path, take_cards, born, joins=True)
