"""The built tarball: galaxy-importer, and those of Ansible's sanity checks that run offline."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import ansible_test
import pytest
from lab import extras
from lab.toolbox import PROJECT

# These build a virtual environment with a downloaded installer. The last two are run directly below.
ONLINE = ["ansible-doc", "changelog", "import", "pep8", "pylint", "yamllint", "runtime-metadata", "validate-modules"]
SANITY = Path(ansible_test.__file__).parent / "_util/controller/sanity"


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


def test_sanity(run, tarball, tmp_path):
    tree = tmp_path / "ansible_collections/cleanslate/gpu"
    tree.mkdir(parents=True)
    run(tree, "tar", "xf", tarball)
    (tree / "tests").mkdir()
    shutil.copy(PROJECT / "tests/config.yml", tree / "tests")
    run(tree, "git", "init", "-q")
    skipped = [word for name in ONLINE for word in ("--skip-test", name)]
    run(tree, "ansible-test", "sanity", "--local", "--python", f"3.{sys.version_info.minor}", *skipped)

    modules = [str(path.relative_to(tree)) for path in tree.glob("plugins/modules/*.py")]
    validate = [
        SANITY / "validate-modules/validate.py",
        "--arg-spec",
        "--collection",
        "ansible_collections/cleanslate/gpu",
    ]
    paths = {"ANSIBLE_COLLECTIONS_PATH": str(tmp_path)}
    run(tree, sys.executable, *validate, "--collection-version", "2.0.0", *modules, **paths)
    assert run(tree, sys.executable, SANITY / "code-smell/runtime-metadata.py", "meta/runtime.yml", **paths) == ""
