"""The molecule scenarios. Each starts its own lab, and judges the cards in its own verify step."""

import os
import subprocess

import pytest
from lab.toolbox import PROJECT


@pytest.mark.parametrize(
    "scenario", ["restart", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("default", "modules"))]
)
def test_scenario(scenario, tmp_path):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = {**os.environ, "ANSIBLE_HOME": str(tmp_path)}
    done = subprocess.run(["molecule", "test", "-s", scenario], cwd=PROJECT, env=environment, text=True, **streams)
    assert done.returncode == 0, done.stdout
    assert "idempotence" in done.stdout
    assert "Expect no file in the compile cache" in done.stdout
