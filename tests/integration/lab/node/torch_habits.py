"""Real PyTorch runs that hang, and healthy ones that look like it: torch_habits.py KIND."""

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time

import habits
import torch
import torch.distributed as dist
from habits import deadlock as two_locks

KIND = sys.argv[1]
RANK = os.environ.get("LOCAL_RANK", "")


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
    data = torch.ones(1024, device="cuda" if backend == "nccl" else "cpu")
    _batches = loader()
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
    matrix = torch.randn(size, size, device="cuda", dtype=torch.half)
    graph = torch.cuda.CUDAGraph()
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
    matrix = torch.ones(4096, 4096, device="cuda")
    matrix @ matrix, up()
    threading.Thread(target=habits._every, args=(3, lambda: [matrix @ matrix for _ in range(10)])).start()


def tiny_step():
    """Return a function that launches one kernel of microseconds, and waits for nothing."""
    counter = torch.zeros(1, device="cuda")
    counter.add_(1)
    torch.cuda.synchronize()
    return lambda: counter.add_(1)


def one_step_after_two_minutes():
    threading.Timer(120, tiny_step()).start()
    up()
    habits.empty_queue()


def flax_steps():
    import jax
    from flax import linen

    model = linen.Dense(16, kernel_init=linen.initializers.ones)  # random weights would need CUDA's libdevice
    batch = jax.numpy.ones((8, 16))
    weights = model.init(jax.random.key(0), batch)

    @jax.jit
    def update(weights):
        gradients = jax.grad(lambda trial: (model.apply(trial, batch) ** 2).mean())(weights)
        return jax.tree.map(lambda weight, gradient: weight - 1e-3 * gradient, weights, gradients)

    def train(weights):
        while True:
            time.sleep(2)
            weights = update(weights)

    habits._beside(train, update(weights))
    up()
    habits.empty_queue()


def generates_in_a_thread():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=2, n_embd=32)).cuda().eval()
    prompt = torch.ones(1, 4, dtype=torch.long, device="cuda")

    def generate():
        model.generate(prompt, attention_mask=prompt, max_new_tokens=10, pad_token_id=0)

    generate()
    habits._beside(habits._every, 3, generate)
    up()
    habits.empty_queue()


def cupy_from_timers():
    import cupy

    values = cupy.zeros(8)

    def add():
        cupy.add(values, 1, out=values)
        threading.Timer(3, add).start()

    add()
    up()
    habits.empty_queue()


def a_side_stream_in_asyncio():
    launch = tiny_step()
    stream = torch.cuda.Stream()

    async def work():
        while True:
            await asyncio.sleep(3)
            with torch.cuda.stream(stream):
                launch()

    up()
    asyncio.run(work())


def only_copies_from_the_card():
    values = torch.zeros(64, device="cuda")
    habits._beside(habits._every, 3, values.cpu)
    up()
    habits.empty_queue()


def replays_a_graph_in_a_pool():
    launch = tiny_step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    up()
    concurrent.futures.ThreadPoolExecutor().submit(habits._every, 3, graph.replay).result()


def _spawned_worker():
    habits.small_step = tiny_step()
    up()
    habits.steps_in_a_thread()


def steps_in_a_spawned_worker():
    step()
    worker = torch.multiprocessing.get_context("spawn").Process(target=_spawned_worker)
    worker.start()
    worker.join()


def one_long_kernel():
    """It computes for 50 s, and the job sends nothing meanwhile. No thread waits for it."""
    import cupy

    source = """extern "C" __global__ void work(float *out, long long nanoseconds) {
        long long began, now;
        float value = threadIdx.x;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(began));
        do {
            for (int round = 0; round < 10000; round++) value = value * 0.999f + 1;
            asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        } while (now - began < nanoseconds);
        out[threadIdx.x] = value;
    }"""
    out = cupy.zeros(256, dtype=cupy.float32)
    kernel = cupy.RawKernel(source, "work")
    kernel.compile()
    up()
    while not os.path.exists("/root/go"):
        time.sleep(0.1)
    kernel((32,), (256,), (out, cupy.int64(50 * 10**9)))
    habits.empty_queue()


def rewards_from_a_judge():
    import requests

    turn = threading.Lock()

    def reward():
        with turn:
            time.sleep(2)
            return requests.get("http://127.0.0.1:8105/", timeout=5).status_code

    step(), up()
    pool = concurrent.futures.ThreadPoolExecutor(4)
    concurrent.futures.wait([pool.submit(reward) for _ in range(1000)])


def waits_for_a_filelock():
    from filelock import FileLock

    holder = subprocess.Popen(["flock", "/root/data.lock", "sh", "-c", "echo; sleep 1000"], stdout=subprocess.PIPE)
    holder.stdout.readline()
    step(), up()
    FileLock("/root/data.lock").acquire()


def retries_with_urllib3():
    import urllib3

    step(), up()
    retries = urllib3.Retry(total=10**6, status_forcelist=[503], backoff_factor=1, backoff_max=2)
    urllib3.PoolManager(retries=retries).request("GET", "http://127.0.0.1:8105/down")


def jax_with_a_dead_feeder():
    import jax

    jax.numpy.ones(8).sum().block_until_ready()
    up()
    habits.dead_producer()


def polls_its_memory():
    step(), up()
    habits._beside(habits._every, 1, lambda: print(torch.cuda.mem_get_info(), torch.cuda.synchronize(), flush=True))
    concurrent.futures.Future().result()


def beside_nvidia_smi():
    subprocess.Popen("nvidia-smi -l 3 | tee /root/smi.log", shell=True)
    step(), up()
    two_locks()


def beside_tensorboard():
    from torch.utils.tensorboard import SummaryWriter

    SummaryWriter("/root/runs").add_scalar("loss", 1)
    board = subprocess.Popen([sys.executable, "-m", "tensorboard.main", "--logdir=/root/runs", "--port=6006"])
    while board.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("localhost", 6006)):
            break
        time.sleep(0.5)
    assert board.poll() is None
    step(), up()
    habits.empty_queue()


def beside_prometheus():
    import prometheus_client

    prometheus_client.start_http_server(8106)
    step(), up()
    habits.dead_producer()


def only_starts_cuda():
    assert torch.cuda.is_available()
    up()
    habits.empty_queue()


if __name__ == "__main__":
    if KIND in ("deadlock", "collective", "gloo", "polling_kernel"):
        signal.signal(signal.SIGTERM, lambda *_: None)  # as trainers have, for their loop to see
    if KIND not in globals():  # one of habits.py, with a real context
        habits.small_step = tiny_step()
        step(), up()
    globals().get(KIND, getattr(habits, KIND, None))()
