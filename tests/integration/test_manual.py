"""Each command of the manual that is shown with its output is run, and prints those lines, but for the figures."""

import re
import shlex
import subprocess

import pytest
from lab import story, together
from lab.caches import plant_inductor
from lab.containers import until
from lab.toolbox import PROJECT

_PROMPT = "$ ansible-playbook "
_SETTINGS_FILE = r"(?s)```yaml\n(# (\w+\.yml)\n.*?)```"
_PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def sections():
    for page in _PAGES:
        whole = re.sub(r"(?s)```(?!console)\w+\n.*?```", "", page.read_text())
        for heading, text in re.findall(r"^#+ (.*)\n((?:(?!#+ ).*\n)*)", whole, re.MULTILINE):
            blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
            if blocks:
                marks = [] if page.name == "README.md" else [pytest.mark.thorough]
                yield pytest.param(heading, blocks.split(_PROMPT)[1:], id=heading, marks=marks)


def outline(line):
    line = re.sub(r"\w+@[\w.-]+ with", "WHO with", re.sub(r"\d+ (s|min)\b", "TIME", line))
    return " ".join(re.sub(r"\d+", "0", line).split())


def train(node, **options):
    container = node.container(200, hostname="train", **options)
    story.furnish(container)
    return container


def hung(node):
    story.hang(train(node))


def hung_beside_ollama(node):
    container = train(node)
    story.serve(container)
    story.hang(container)


def fleet(node):
    server = node.container(201, gpus=[7], hostname="serve")
    story.furnish(server)
    story.serve(server)
    node.container(202, gpus=[6], hostname="eval").plant("zombie")
    train(node, gpus=range(6))


def launched(node):
    container = train(node)
    node.lab.play("relaunch.yml", "-e", "@run.yml")
    return container


def crashed(node):
    launched(node).write("/home/alice/cue.1", "a long batch")
    until(lambda: not any(node.used()), "the crash")


def retried(node):
    crashed(node)
    node.lab.play("watchdog.yml")


def killed(node):
    hung(node)
    node.lab.play("reset_training_node.yml", vmid=200, **story.SETTINGS)


def two_machines(node):
    nodes = [node, node.lab.node("pve2")]
    together.wire(*nodes)
    for vmid, home in enumerate(nodes, 200):
        story.furnish(home.container(vmid, lines=[together.network(vmid)]))


def launched_together(node):
    two_machines(node)
    node.lab.play("relaunch.yml", "-e", "@together.yml", inventory="pve1,pve2")


def idling_at_34_mib(node):
    train(node)
    node.nvml_fault("floor", 34, gpu=3)


SCENES = {
    "cleanslate.gpu": hung,
    "Install": train,
    "My job hangs": hung,
    "Keep my ollama": hung_beside_ollama,
    "Restart my training": hung,
    "Two free cards": lambda node: story.serve(train(node)),
    "My card idles at 34 MiB": idling_at_34_mib,
    "Start a run, and have it looked after": train,
    "Is my run alive?": retried,
    "Stop my run for good, or start it again": launched,
    "Two runs in one container": train,
    "One run on two machines": two_machines,
    "Clear a fleet every night": fleet,
    "Who killed my job?": killed,
    "Resets": hung,
    "Jobs": hung,
    "Hung, unused or healthy": hung,
    "Restarts": lambda node: train(node).plant("stuck"),
    "Compile caches": lambda node: plant_inductor(train(node), "/tmp/torchinductor_root"),
    "Launching": train,
    "Runs": launched,
    "A run on several machines": launched_together,
    "The watchdog": crashed,
    "Fleets": fleet,
    "Ways in, and least privilege": train,
    "Reason codes": hung,
}


@pytest.mark.parametrize(("heading", "examples"), list(sections()))
def test_example(lab, heading, examples):
    for text, name in re.findall(_SETTINGS_FILE, (PROJECT / "docs/tasks.md").read_text()):
        (lab.directory / name).write_text(text)
    SCENES[heading](lab.node("pve1"))
    for example in examples:
        typed, *shown = example.splitlines()
        words = [str(PROJECT / word) if re.fullmatch(r"\w+\.yml", word) else word for word in shlex.split(typed)]
        settings = [f"-e{name}={value}" for name, value in story.SETTINGS.items()]
        done = subprocess.run(["ansible-playbook", *words, *settings], **lab.process_options())
        print(done.stdout)
        printed = [outline(line) for line in done.stdout.splitlines()]
        expected = [outline(line.removesuffix("...")) for line in shown]
        assert [start for start in expected if not any(line.startswith(start) for line in printed)] == []
        is_excused = "gpu_status.yml" in typed or "busy_ok" in typed
        assert bool(done.returncode) == ("NOT READY" in example and not is_excused)


def test_each_link_of_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def is_broken(page, path, anchor):
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = [
        (page, path, anchor)
        for page in _PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert [link for link in links if is_broken(*link)] == []
