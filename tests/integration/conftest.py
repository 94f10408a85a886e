import pytest
from lab.core import Lab
from lab.toolbox import Unavailable


@pytest.fixture
def lab():
    try:
        made = Lab()
    except Unavailable as error:
        pytest.fail(f"Cannot run: {error}.", pytrace=False)
    with made:
        yield made


@pytest.fixture
def node(lab):
    return lab.node("pve1", gpus=2)


@pytest.fixture
def ct(node):
    return node.container(200)


@pytest.fixture(params=["local", "https"])
def login(request, node):
    """Module options for each back end."""
    return node.cluster.api.token() if request.param == "https" else {}


@pytest.fixture
def reset(node):
    return lambda **options: node.call("pct_gpu_reset", **{"vmid": 200, **options})


@pytest.fixture
def verify(node):
    return lambda **options: node.call("gpu_memory_assert", **{"vmid": 200, **options})


@pytest.fixture
def purge(node):
    return lambda **options: node.call("torchinductor_cache_purge", **{"vmid": 200, **options})
