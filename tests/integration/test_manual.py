"""The commands in the README and on the page of tasks are run, and print what is shown there, but for the figures."""

import re
import shlex
import subprocess

import pytest
from lab import story
from lab.toolbox import PROJECT

_PROMPT = "$ ansible-playbook "
_SETTINGS_FILE = r"(?s)```yaml\n(# run.yml\n.*?)```"


def sections():
    for page in ("README.md", "docs/tasks.md"):
        whole = re.sub(_SETTINGS_FILE, "", (PROJECT / page).read_text())
        for heading, text in re.findall(r"^#+ (.*)\n((?:(?!#+ ).*\n)*)", whole, re.MULTILINE):
            blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
            if blocks:
                marks = [] if page == "README.md" else [pytest.mark.thorough]
                yield pytest.param(heading, blocks.split(_PROMPT)[1:], id=heading, marks=marks)


def outline(line):
    line = re.sub(r"\w+@[\w.-]+ with", "WHO with", re.sub(r"\d+ (s|min)\b", "TIME", line))
    return " ".join(re.sub(r"\d+", "0", line).split())


def train(node, **options):
    story.furnish(ct := node.container(200, hostname="train", **options))
    return ct


def ollama(node):
    story.serve(ct := train(node))
    story.hang(ct)


def fleet(node):
    story.furnish(server := node.container(201, gpus=[7], hostname="serve")), story.serve(server)
    node.container(202, gpus=[6], hostname="eval").plant("zombie")
    train(node, gpus=range(6))


def launched(node):
    train(node)
    node.lab.play("relaunch.yml", "-e", "@run.yml")  # it watches the run for longer than a hang takes here


def killed(node):
    story.hang(train(node))
    node.lab.play("reset_training_node.yml", vmid=200, **story.SETTINGS)


SCENES = {
    "cleanslate.gpu": launched,
    "Install": train,
    "My run hangs": lambda node: story.hang(train(node)),
    "Keep my ollama": ollama,
    "Start a run, and have it looked after": train,
    "Restart my training": lambda node: story.hang(train(node)),
    "Two free cards": lambda node: story.serve(train(node)),
    "A nightly fleet run": fleet,
    "Who killed my job?": killed,
    "My card idles at 34 MiB": lambda node: (train(node), node.nvml_fault("floor", 34, gpu=3)),
}


@pytest.mark.parametrize(("heading", "examples"), list(sections()))
def test_example(lab, heading, examples):
    settings_file = re.search(_SETTINGS_FILE, (PROJECT / "docs/tasks.md").read_text())
    (lab.directory / "run.yml").write_text(settings_file[1])
    SCENES[heading](lab.node("pve1"))
    for example in examples:
        typed, *shown = example.splitlines()
        words = [str(PROJECT / word) if re.fullmatch(r"\w+\.yml", word) else word for word in shlex.split(typed)]
        settings = [f"-e{name}={value}" for name, value in story.SETTINGS.items()]
        done = subprocess.run(["ansible-playbook", *words, *settings], **lab.process_options())
        print(done.stdout)
        printed = [outline(line) for line in done.stdout.splitlines()]
        missing = [
            line
            for line in shown
            if line.strip() not in ("", "...")
            and not any(each.startswith(outline(line.removesuffix("..."))) for each in printed)
        ]
        assert missing == []
        assert bool(done.returncode) == ("NOT READY (" in example and "gpu_status.yml" not in typed)
