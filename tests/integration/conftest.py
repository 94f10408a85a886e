import os

import pytest
from lab.core import Lab
from lab.toolbox import Unavailable


@pytest.fixture
def lab(request, tmp_path_factory):
    """A test that is marked `as_shipped` takes none of the lab's shortcuts."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    try:
        made = Lab(None if request.node.get_closest_marker("as_shipped") else shared)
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


@pytest.fixture(params=["local", pytest.param("https", marks=pytest.mark.thorough)])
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


@pytest.fixture
def launch(node):
    """Start a run, without the five seconds for which a launch watches it, and wait for its `job`."""

    def start(command, job, **options):
        answer = node.call("pct_gpu_launch", vmid=200, command=command, wait=0, **options)
        assert "launch" in answer, answer
        return job.wait()

    return start
