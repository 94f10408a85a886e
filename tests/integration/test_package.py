"""The built tarball: galaxy-importer, and all of Ansible's sanity checks."""

import shutil
import subprocess
import sys
import tarfile

import pytest
from lab import extras
from lab.toolbox import PROJECT

SLOW = ["pylint", "import"]
SKIP_SLOW = [f"--skip-test={name}" for name in SLOW]
ONLY_SLOW = [f"--test={name}" for name in SLOW]


@pytest.fixture
def run(lab):
    def run_in(directory, *command, **variables):
        done = subprocess.run(command, **{**lab.process_options(variables), "cwd": directory})
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run_in


@pytest.fixture
def tarball(run, tmp_path):
    run(PROJECT, "ansible-galaxy", "collection", "build", "--output-path", tmp_path)
    return next(tmp_path.glob("*.tar.gz"))


def test_it_has_only_the_product(tarball):
    with tarfile.open(tarball) as archive:
        names = archive.getnames()
    assert [name for name in names if name.startswith((".", "tests", "dev", "collections")) or "pycache" in name] == []


@pytest.mark.thorough
def test_it_passes_galaxy_importer(run, tarball, tmp_path):
    tools = extras.environment("importer", sys.executable, "galaxy-importer")
    (settings := tmp_path / "importer.cfg").write_text(
        "[galaxy-importer]\nRUN_ANSIBLE_LINT = False\n"
    )  # ./dev lint does
    variables = {"PATH": f"{tools}:/usr/bin:/bin", "GALAXY_IMPORTER_CONFIG": str(settings)}
    output = run(tmp_path, tools / "python", "-m", "galaxy_importer.main", tarball, **variables)
    assert "Importer processing completed successfully" in output, output
    assert "ERROR" not in output


@pytest.mark.parametrize(
    "selection", [SKIP_SLOW, pytest.param(ONLY_SLOW, marks=pytest.mark.thorough)], ids=["most", "slow"]
)
def test_it_passes_ansibles_sanity_checks(run, tarball, tmp_path, selection):
    tree = tmp_path / "ansible_collections/cleanslate/gpu"
    tree.mkdir(parents=True)
    run(tree, "tar", "xf", tarball)
    (tree / "tests").mkdir()
    shutil.copy(PROJECT / "tests/config.yml", tree / "tests")
    run(tree, "git", "init", "-q")
    command = ["ansible-test", "sanity", "--local", "--python", f"3.{sys.version_info.minor}", *selection]
    with extras.home_for_ansible_test() as variables:
        run(tree, *command, **variables)
