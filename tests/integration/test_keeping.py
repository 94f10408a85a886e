"""The jobs that the caller names stay, and the result says so."""

import json

import pytest
from lab.caches import plant_inductor
from lab.containers import until


@pytest.mark.parametrize(
    "choice",
    [
        {"keep": "user:alice"},
        {"keep": [{"user": 1000}]},
        {"keep": "optional:nothing, role=serve"},
        {"only": "role=train"},
    ],
)
def test_a_kept_job_stays_whole_and_the_row_has_its_memory(node, ct, reset, verify, choice):
    kept = ct.plant("job", gpus=[0], role="serve", uid=1000, workers=1, mib=4096)
    hung = ct.plant("job", role="train")
    zombie = ct.plant("zombie", uid=1000)
    planned = reset(check=True, **choice)
    assert sorted(process["node_pid"] for process in planned["ends"]) == [hung.pid, zombie.pid]
    assert not planned["failed"]
    for answer in (reset(**choice), verify(**choice)):
        assert answer["ready"] is True, answer
        assert answer["reason"] == "kept", answer
        assert answer["failed"] is False, answer
        assert [gpu["used_mib"] for gpu in answer["gpus"]] == node.used() == [4096, 0]
        assert "clean" not in answer["msg"]
    assert all(map(node.is_alive, kept.pids))
    assert not reset(**choice)["changed"]
    assert verify()["reason"] == "dirty"


def test_a_unit_is_kept_with_its_cache_through_the_playbook(lab, node):
    ct = node.container(200, systemd=True)
    kept = ct.holder("job", torch=1)
    hung = ct.plant("job")
    ct.unit("serve", kept.command)
    kept.wait()
    cache = plant_inductor(ct, "/tmp/torchinductor_root")
    play = lab.play("reset_training_node.yml", "-e", "gpu_reset_keep=unit:serve,optional:ollama", vmid=200)
    assert play.status == 0, play
    assert "READY (kept): 2048 MiB stay on GPU 0,1" in play.output
    assert kept.alive
    assert not hung.alive
    assert cache.present() == cache.files
    assert play.row["warnings"] == []


@pytest.mark.parametrize(("place", "name"), [("container", "container:201"), ("node", "Container: node")])
def test_a_card_can_be_shared(node, ct, reset, place, name):
    neighbour = (node.container(201) if place == "container" else node).plant("job", gpus=[1])
    ct.plant("orphan")
    answer = reset(keep=name)
    assert answer["reason"] == "kept", answer
    assert node.used() == [0, 1024], answer
    assert neighbour.alive, answer
    assert reset(keep="container:202")["reason"] == "foreign_holder"


def test_a_kept_job_forbids_a_restart_and_excuses_no_other_memory(node, ct, reset, verify):
    kept = ct.plant("job", gpus=[0], role="serve")
    with node.leak(0, 600):
        answer = verify(keep="serve")
        assert answer["reason"] == "unowned_memory", answer
        assert answer["gpus"][0]["used_mib"] == 1624
    ct.plant("stuck", gpus=[1])
    answer = reset(keep="serve")
    assert answer["reason"] == "busy", answer
    assert "forbids the restart" in answer["msg"]
    assert kept.alive
    assert node.tasks() == []


def test_a_wrong_name_is_refused_before_any_signal(ct, reset):
    zombie = ct.plant("zombie")
    for choice in ({"keep": "usr:alice"}, {"keep": "user:ann"}, {"only": "user:ann"}, {"only": "container:201"}):
        assert reset(**choice)["reason"] == "bad_input"
        assert zombie.alive


@pytest.mark.parametrize(
    "keep", ["analysis.ipynb", "Role=serve", "serve*", "user:alice", "unit:serve", "container:210", "", []]
)
def test_a_keep_that_matches_nothing_ends_no_live_job(ct, reset, keep):
    job = ct.plant("job", role="serve")
    zombie = ct.plant("zombie")

    planned = reset(keep=keep, check=True)
    answer = reset(keep=keep)

    assert planned["reason"] == "bad_input", answer
    assert answer["reason"] == "bad_input", answer
    assert job.alive
    assert zombie.alive
    (line,) = answer["details"]
    advised = line.rpartition("keep it with ")[2].removesuffix(")")
    assert reset(keep=advised)["reason"] == "kept"
    assert job.alive
    assert not zombie.alive


def test_a_keep_that_matches_nothing_lets_leftovers_and_hung_jobs_go(ct, reset):
    hung = ct.plant("job", does="deadlock")
    _ = ct.plant("zombie")
    until(lambda: reset(check=True, hung_after=1)["jobs"][0]["state"] == "hung")
    answer = reset(keep="ollama", hung_after=1)
    assert answer["ready"] is True, answer
    assert not hung.alive, answer
    assert "keep: ollama matches no job" in answer.warnings


def test_a_keep_that_matches_nothing_forbids_a_restart_that_ends_other_work(node, ct, reset):
    node.kill(ct.plant("stuck").pid)
    tokeniser = ct.plant("bystander", role="tokenise")
    answer = reset(keep="tokenise")
    assert answer["reason"] == "bad_input", answer
    assert tokeniser.alive, answer
    assert "it has no card" in answer["details"][0]


@pytest.mark.parametrize("beside", ["", "tail -f /dev/null &"])
def test_the_name_of_a_script_keeps_all_its_jobs(ct, reset, beside):
    first = ct.holder("job")
    second = ct.holder("job")
    other = ct.plant("job")
    ct.write("/root/sweep.sh", f"{beside} {first.command} & {second.command} & wait")
    ct.spawn("sh", "/root/sweep.sh")
    first.wait(), second.wait()
    answer = reset(keep="sweep.sh")
    assert answer["reason"] == "kept", answer
    assert first.alive, answer
    assert second.alive, answer
    assert not other.alive, answer
    assert answer.warnings == ""


def test_the_name_of_a_worker_keeps_its_job(node, ct, reset):
    ct.write("/root/decode.sh", "sleep 1000; true")
    job = ct.plant("job", starts="/root/decode.sh")
    until(lambda: node.pids_of("sleep 1000"))
    assert reset(keep="sleep 1000")["reason"] == "kept"
    assert job.alive


JUPYTER = """
import json, sys, time, urllib.request, jupyter_client
def post():
    session = {"path": "analysis.ipynb", "name": "analysis.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
    return json.load(urllib.request.urlopen("http://127.0.0.1:8888/api/sessions?token=t", json.dumps(session).encode()))
while True:
    try:
        kernel = post()["kernel"]["id"]
        break
    except OSError:
        time.sleep(0.2)
client = jupyter_client.BlockingKernelClient(connection_file=jupyter_client.find_connection_file(kernel))
client.load_connection_file()
client.start_channels()
client.execute(sys.argv[1], reply=True)
"""


def test_a_real_notebook_is_kept_by_its_name(lab):
    node = lab.node(gpus=2, managers=True)
    ct = node.container(200)
    kernel = ct.holder("job")
    other = ct.plant("job")
    ct.spawn("jupyter-server", "--allow-root", "--ip=127.0.0.1", "--ServerApp.token=t", env={"HOME": "/root"})
    cell = f"import sys; sys.path.append('/usr/lib/lab'); sys.argv = {kernel.argv[2:]!r}; import holder"
    ct.run("env", "HOME=/root", "python3", "-c", JUPYTER, f"{cell}; holder.take_cards(1024, True); holder.born()")
    kernel.wait()

    typo = node.call("pct_gpu_reset", vmid=200, keep="Analysis.ipynb")
    answer = node.call("pct_gpu_reset", vmid=200, keep="analysis.ipynb")

    assert "keep it with analysis.ipynb" in json.dumps(typo["details"]), typo
    assert answer["reason"] == "kept", answer
    assert kernel.alive, answer
    assert not other.alive, answer


@pytest.mark.parametrize(
    "slip",
    [
        *({name: empty} for name in ("only", "gpus", "match_tags", "match_names") for empty in ("", [])),
        {"only": " , "},
        {"spare_newer_than": ""},
        {"only": "train.py --devices=0,1"},
    ],
    ids=str,
)
def test_an_empty_or_ambiguous_selector_is_refused(ct, reset, slip):
    job = ct.plant("job", model="llama-3.1")
    assert reset(**slip)["reason"] == "bad_input"
    assert job.alive


def test_our_own_wrapper_is_never_matched(node, ct, reset):
    launched = ct.holder("job")
    evaluation = ct.plant("job", role="eval")
    node.call("pct_gpu_launch", vmid=200, command=f"exec {launched.command}")
    answer = reset(only="eval", then={"gpu_memory_assert": {}})
    assert answer["reason"] == "kept", answer
    assert launched.alive, answer
    assert not evaluation.alive, answer
    assert "matches no job" not in answer.warnings


@pytest.mark.parametrize("theirs", [{"MASTER_ADDR": "pve2"}, {"WORLD_SIZE": "4"}, {"RANK": "0"}])
def test_two_runs_on_the_same_port_are_two_jobs(ct, reset, theirs):
    run = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "pve1", "MASTER_PORT": "29500"}
    mine = ct.plant("job", env=run, role="mine")
    other = ct.plant("job", env={**run, "RANK": "1", **theirs})
    assert reset(only="role=mine")["reason"] == "kept"
    assert not mine.alive
    assert other.alive


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("said", "ends"), [({}, False), ({"live_jobs": "end_hung"}, False), ({"live_jobs": "end"}, True)]
)
def test_where_the_hold_cannot_be_read_only_the_callers_word_ends_a_job(lab, ct, said, ends):
    job = ct.plant("job", does="deadlock")
    zombie = ct.plant("zombie")
    variables = {f"gpu_reset_{name}": value for name, value in {**said, "via": "container", "hung_after": 1}.items()}
    play = lab.play("reset_training_node.yml", inventory={ct.name: ct.open_ssh()}, **variables)
    assert play.row["reason"] == ("clean" if ends else "busy"), play
    assert job.alive == (not ends), play
    assert not zombie.alive, play


DRIVER = "import subprocess, sys; [job.wait() for job in [subprocess.Popen(line.split()) for line in sys.argv[1:]]]"


def with_a_script_each(ct, jobs):
    """Return the jobs' commands, as NAME.py instead of one program for all."""
    for name in jobs:
        ct.write(f"/root/{name}.py", "import sys; sys.path.append('/usr/lib/lab'); import holder; holder.main()")
    return {name: job.command.replace("/usr/lib/lab/holder.py", f"/root/{name}.py") for name, job in jobs.items()}


@pytest.mark.parametrize(
    ("starter", "line", "one_program"),
    [
        (["sh", "-c"], "{eval} & {train}", False),
        (["timeout", "1h", "bash", "-c"], "{eval} & {train} & wait", True),
    ],
)
def test_only_ends_one_job_of_a_shell_line_however_often_it_is_asked(ct, reset, starter, line, one_program):
    jobs = {name: ct.holder("job", role=name) for name in ("eval", "train")}
    commands = {name: job.command for name, job in jobs.items()} if one_program else with_a_script_each(ct, jobs)
    ct.spawn(*starter, line.format(**commands))
    for job in jobs.values():
        job.wait()
    for _ in range(2):
        answer = reset(only="eval", then={"gpu_memory_assert": {}})
        assert answer["reason"] == "kept", answer
        assert not jobs["eval"].alive
        assert jobs["train"].alive


@pytest.mark.thorough
def test_a_job_stays_kept_when_the_launcher_that_it_shared_becomes_its_own(ct, reset):
    jobs = {name: ct.holder("job") for name in ("eval", "train")}
    ct.write("/root/driver.py", DRIVER)
    ct.spawn("python3", "/root/driver.py", *with_a_script_each(ct, jobs).values())
    for job in jobs.values():
        job.wait()
    answer = reset(only="eval", then={"gpu_memory_assert": {}})
    assert answer["reason"] == "kept", answer
    assert not jobs["eval"].alive
    assert jobs["train"].alive


def test_only_names_a_job_by_the_shell_line_that_runs_nothing_else(ct, reset):
    job = ct.holder("job")
    ct.spawn("sh", "-c", f"cd /root && SEED=7 {job.command} 2>&1 | tee log")
    job.wait()
    assert reset(only="SEED=7")["reason"] == "clean"
    assert not job.alive


@pytest.mark.thorough
def test_a_loop_beside_a_kept_job_is_still_seen_to_bring_its_job_back(ct, reset):
    looped = ct.holder("job", role="eval")
    kept = ct.holder("job", role="train")
    ct.spawn("sh", "-c", f"{kept.command} & while :; do {looped.command}; sleep 4; done")
    looped.wait()
    kept.wait()
    assert reset(only="eval")["reason"] == "respawning"
    assert kept.alive
