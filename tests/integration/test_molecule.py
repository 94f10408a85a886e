"""The molecule scenarios, each beside a lab node with the holders that it needs."""

import subprocess

import pytest
from lab.caches import plant_inductor
from lab.toolbox import PROJECT


@pytest.mark.parametrize(
    ("scenario", "kind"),
    [("default", "zombie"), ("restart", "stuck"), ("modules", "job")],
)
def test_scenario(lab, node, ct, scenario, kind):
    holder, cache = ct.plant(kind), plant_inductor(ct, "/tmp/torchinductor_root")
    ct.sh("echo weights >/dev/shm/model")
    options = lab.process_options({"MOLECULE_GLOB": "tests/integration/molecule/*/molecule.yml"})
    command = ["molecule", "--base-config", "tests/integration/molecule/base.yml", "test", "-s", scenario]
    done = subprocess.run(command, **{**options, "cwd": PROJECT})
    assert done.returncode == 0, done.stdout
    assert "idempotence" in done.stdout
    assert (holder.alive, node.used(), cache.present()) == (False, [0, 0], [])
