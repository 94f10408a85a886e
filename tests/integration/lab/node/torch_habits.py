"""Real PyTorch runs that hang, and healthy ones that look like it: torch_habits.py KIND."""

import os
import queue
import signal
import socket
import sys
import threading
import time

import habits
import torch
import torch.distributed as dist
from habits import deadlock as two_locks

KIND, RANK = sys.argv[1], os.environ.get("LOCAL_RANK", "")


def up():
    print("step 1", flush=True)
    open(f"/root/up-{KIND}{RANK}", "w").close()


def step(model=None):
    model = model or torch.nn.Linear(512, 512).cuda()
    model(torch.ones(64, 512, device="cuda")).sum().backward()
    torch.cuda.synchronize()


def loader(dataset=range(10**7)):
    return iter(torch.utils.data.DataLoader(dataset, num_workers=2, pin_memory=True))


def deadlock():
    from tqdm import tqdm

    for _ in tqdm(loader()):
        step(), up()
        two_locks()


def collective(backend="nccl", then=None):
    os.environ.update(NCCL_HOSTID=f"rank{RANK}", NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")  # two on one card
    dist.init_process_group(backend)
    data, _batches = torch.ones(1024, device="cuda" if backend == "nccl" else "cpu"), loader()
    dist.all_reduce(data)
    step(), up()
    if RANK == "1":
        queue.Queue().get()
    then() if then else dist.all_reduce(data)
    torch.cuda.synchronize()


def gloo():
    collective("gloo")


def polling_kernel():
    step(), up()
    torch.cuda._sleep(10**12)
    torch.cuda.synchronize()


def lightning(hangs=True):
    import lightning as pl
    from lightning.pytorch.callbacks import OnExceptionCheckpoint
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 512)

        def training_step(self, batch, index):
            if index == 3:
                up()
                if hangs:
                    queue.Queue().get()
            return self.layer(batch.float()).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-9)

    alone = LightningEnvironment()  # or it would start MPI to look for ranks
    saver = OnExceptionCheckpoint("/root")
    trainer = pl.Trainer(accelerator="gpu", devices=1, max_epochs=1, callbacks=[saver], plugins=[alone], logger=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(range(10**7), num_workers=2))


def healthy_lightning():
    lightning(hangs=False)


def training():
    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(8))).cuda()
    step(model), up()
    while True:
        step(model)


def long_kernels():
    matrix = torch.randn(16384, 16384, device="cuda", dtype=torch.half)
    up()
    while True:
        for _ in range(200):
            matrix @ matrix
        torch.cuda.synchronize()


def cached_graph(size=1024):
    matrix, graph = torch.randn(size, size, device="cuda", dtype=torch.half), torch.cuda.CUDAGraph()
    result = matrix @ matrix
    with torch.cuda.graph(graph):
        for _ in range(2000):
            torch.mm(matrix, matrix, out=result)
    up()
    while True:
        for _ in range(100):
            graph.replay()
        torch.cuda.synchronize()


def tiny_graph():
    cached_graph(16)


def compiling():
    data = torch.ones(64, 64, device="cuda")
    up()
    for factor in range(2, 1000):
        torch.compiler.reset()
        torch.compile(lambda x, n=factor: [(x * n + at).sin().softmax(at % 2)[at:].sum(0) for at in range(8)])(data)


class SlowBatches(torch.utils.data.Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        return sum(range(10**9)) % 7


def slow_loader():
    step()
    batches = loader(SlowBatches())
    up()
    list(batches)


def pause():
    step(), up()
    time.sleep(1000)


def server():
    step(), up()
    socket.create_server(("127.0.0.1", 0)).accept()


def evaluating_rank():
    """The other rank waits in NCCL, exactly as in a hang."""
    queue.Queue.get = lambda *_, real=queue.Queue.get, **options: (
        sum(range(10**12)) if threading.current_thread() is threading.main_thread() else real(*_, **options)
    )
    collective()


def integer_rank():
    """One long kernel that counts in integers, beside a rank that sleeps."""
    collective(then=lambda: torch.cuda._sleep(10**12))


def tiny_rank():
    collective(then=tiny_graph)


def first_rank_exits():
    store = dist.TCPStore("127.0.0.1", 29700, is_master=RANK == "1", wait_for_workers=False)
    step(), up()
    if RANK == "1":
        queue.Queue().get()
    del store


class Deadlocking(torch.utils.data.Dataset):
    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        if index == 200:
            up(), two_locks()
        return {"x": torch.ones(8)}


def loader_deadlock():
    for batch in torch.utils.data.DataLoader(Deadlocking(), 8, num_workers=2, pin_memory=True):
        batch["x"].cuda().sum()


def trainer():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).sum()}

    arguments = TrainingArguments("/root/out", dataloader_num_workers=2, report_to=[], save_strategy="no")
    Trainer(Model(8, 8), arguments, train_dataset=Deadlocking()).train()


def healthy_pipeline():
    step(), up()
    habits.pipeline(step)


def cpu_evaluation():
    step(), up()
    torch.set_num_threads(1)
    while True:
        torch.nn.Linear(2048, 2048)(torch.ones(64, 2048))


def one_product_now_and_then():
    matrix = torch.ones(512, 512, device="cuda")
    matrix @ matrix, up()
    while True:
        time.sleep(2)
        matrix @ matrix


def short_requests_in_a_thread():
    """The job's own totals show next to nothing, so the card must."""
    matrix = torch.ones(4096, 4096, device="cuda")
    matrix @ matrix, up()
    threading.Thread(target=habits._every, args=(3, lambda: [matrix @ matrix for _ in range(10)])).start()


if __name__ == "__main__":
    if KIND in ("deadlock", "collective", "gloo", "polling_kernel"):
        signal.signal(signal.SIGTERM, lambda *_: None)  # as trainers have, for their loop to see
    if KIND not in globals():  # one of habits.py, with a real context
        step(), up()
    globals().get(KIND, getattr(habits, KIND, None))()
