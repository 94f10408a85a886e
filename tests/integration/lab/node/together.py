"""A trainer on several machines: together.py BACKEND. The back end is PyTorch's gloo or nccl, or plain sockets.

A test tells a machine's last rank what to do next by writing the name of one of FATES into the file `fate`.
"""

import os
import queue
import socket
import sys
import time
from pathlib import Path

BACKEND = sys.argv[1]
RANK = int(os.environ.get("RANK") or os.environ["NODE_RANK"])
COUNT = int(os.environ.get("WORLD_SIZE") or os.environ["NNODES"])
IS_LAST_HERE = int(os.environ.get("LOCAL_RANK", 0)) + 1 == int(os.environ.get("LOCAL_WORLD_SIZE", 1))
FINISH = 10**9
sys.argv[1:] = ["job", "minors=0", "tag=together"]
import holder  # noqa: E402


class Sockets:
    def __init__(self):
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if RANK == 0:
            with socket.create_server(("", address[1])) as server:
                self.peers = [server.accept()[0] for _ in range(COUNT - 1)]
        else:
            self.peers = [socket.socket()]
            while self.peers[0].connect_ex(address):
                time.sleep(0.1)

    def all_reduce(self, number):
        if RANK:
            self.peers[0].sendall(number.to_bytes(8, "big"))
        answers = [peer.recv(8, socket.MSG_WAITALL) for peer in self.peers]
        if not all(answers):
            raise RuntimeError("Connection closed by peer")
        largest = max([number, *(int.from_bytes(answer, "big") for answer in answers)])
        for peer in self.peers if RANK == 0 else ():
            peer.sendall(largest.to_bytes(8, "big"))
        return largest


class Torch:
    def __init__(self):
        import torch.distributed

        os.environ.update(NCCL_HOSTID=socket.gethostname(), NCCL_SOCKET_IFNAME="eth0", GLOO_SOCKET_IFNAME="eth0")
        self.torch = torch
        torch.distributed.init_process_group(BACKEND)

    def all_reduce(self, number):
        data = self.torch.tensor([number], device="cuda" if BACKEND == "nccl" else "cpu")
        self.torch.distributed.all_reduce(data, self.torch.distributed.ReduceOp.MAX)
        return int(data)


def hang():
    queue.Queue().get()


def crash():
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")


def evaluate():
    while True:
        holder.send_work()
        time.sleep(0.1)


def finish():
    return FINISH


FATES = {fate.__name__: fate for fate in (hang, crash, evaluate, finish)}


def meet_fate():
    order = Path("fate")
    if not (IS_LAST_HERE and order.exists() and (name := order.read_text())):
        return 0
    order.unlink()
    return FATES[name]() or 0


def main():
    group = Sockets() if BACKEND == "sockets" else Torch()
    if BACKEND != "nccl":
        holder.take_cards(1024, listed=True)
        holder.born()
    checkpoint = Path("last.ckpt")
    step = group.all_reduce(int(checkpoint.read_text()) if checkpoint.exists() else 0)
    print("resumed at", step, flush=True)
    while (step := group.all_reduce(max(step + 1, meet_fate()))) < FINISH:
        holder.send_work()
        if RANK == 0:
            checkpoint.with_suffix(".new").write_text(str(step))
            checkpoint.with_suffix(".new").rename(checkpoint)
        print("step", step, flush=True)
        time.sleep(0.3)


main()
