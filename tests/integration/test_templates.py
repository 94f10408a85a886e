"""No text that a container chose is ever a template, on the releases of Ansible that would evaluate one."""

import json
import re

import pytest
from lab import extras
from lab.containers import until
from lab.inbox import Inbox
from lab.toolbox import PROJECT

SUM = "{{ 6*7000 }}"  # evaluated, it shows as 42000
BROKEN = "{% nope ${#TOKEN}"  # evaluated, it is a syntax error
USER = "u{{6*7000}}{#"
FOLDER = f"/opt/{SUM}{BROKEN}"
TRAINER = f"""
import sys
sys.path.insert(0, "/usr/lib/lab")
print({SUM + BROKEN!r}, flush=True)
import holder
holder.main()
"""
ROLES = ["gpu_targets", "gpu_status", "gpu_reset", "cache_purge", "gpu_verify", "gpu_launch", "gpu_report"]
PLAYS = {
    "gpu_status.yml": {},
    "prelaunch.yml": {"gpu_reset_live_jobs": "end"},
    "reset_fleet.yml": {"gpu_reset_live_jobs": "end"},
    "reset_training_node.yml": {},
    "relaunch.yml": {"gpu_launch_same": True},
    "roles": {"gpu_launch_command": "/usr/bin/python3 -S /usr/lib/lab/holder.py job minors=0"},
}
RELEASES = ["core-2.15", "core-2.16.3"]


def start_hostile_job(ct):
    """Start a hung job with a template in its command line, its user, its folder, its stack, its log and its cache."""
    ct.sh(f"echo '{USER}:x:1001:1001::/tmp:/bin/sh' >>/etc/passwd")
    ct.write(f"{FOLDER}/{SUM}.py", TRAINER)
    ct.run("chown", "-R", "1001", FOLDER)
    job = ct.holder("job", does="deadlock", label=SUM + BROKEN)
    line = 'cd "$0"; export TORCHINDUCTOR_CACHE_DIR=$0/cache; mkdir cache; exec "$@" >"$0/{{ 6*7000 }}.log" 2>&1'
    rights = ["setpriv", "--reuid=1001", "--regid=1001", "--clear-groups"]
    ct.spawn(*rights, "sh", "-c", line, FOLDER, "/usr/bin/python3", "-S", f"{SUM}.py", *job.argv[3:])
    return job.wait()


def assert_untouched(play, status=0):
    said = play.output + json.dumps(play.report)
    assert play.status == status, play
    assert "[WARNING]: errors" not in said, play
    assert not re.search(r"(?<![\d.])42000", said), play
    assert SUM in json.dumps(play.report), play


def cases():
    quick = {("core-2.15", "reset_fleet.yml")}
    for release in RELEASES:
        for name in PLAYS:
            yield pytest.param(release, name, marks=() if (release, name) in quick else pytest.mark.thorough)


@pytest.mark.parametrize(("release", "name"), list(cases()))
def test_a_jobs_text_stays_text(lab, node, ct, release, name):
    start_hostile_job(ct)
    tasks = [{"ansible.builtin.debug": {"var": "gpu_baseline_result"}}]
    own = [
        {"hosts": "all", "gather_facts": False, "roles": [f"cleanslate.gpu.{role}" for role in ROLES], "tasks": tasks}
    ]
    playbook = lab.write("site.yml", json.dumps(own)) if name == "roles" else name
    options = {"program": extras.ansible_playbook(release), "vmid": "all", "gpu_reset_hung_after": 1}
    options["env"] = {"ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections")}

    with Inbox() as inbox:
        assert_untouched(lab.play(playbook, gpu_reset_notify=inbox.url, **options, **PLAYS[name]))
    assert "42000" not in json.dumps(inbox.messages)
    if name == "reset_fleet.yml":
        assert_untouched(lab.play("gpu_history.yml", **options))


@pytest.mark.parametrize("release", [RELEASES[0], pytest.param(RELEASES[1], marks=pytest.mark.thorough)])
def test_a_runs_record_stays_text(lab, node, ct, release):
    job = start_hostile_job(ct)
    until(lambda: node.call("gpu_holder_info", vmid=200, hung_after=1)["jobs"][0]["state"] == "hung")
    options = {"program": extras.ansible_playbook(release), "vmid": "all", "gpu_reset_hung_after": 1}

    with Inbox() as inbox:
        play = lab.play(
            "watchdog.yml", gpu_reset_only="label", gpu_launch_retries=1, gpu_reset_notify=inbox.url, **options
        )
    assert_untouched(play, status=2)  # the second attempt hangs at once, as the first did
    assert play.row["reason"] == "gave_up"
    assert len(job.pids) == 2
    assert "42000" not in json.dumps(inbox.messages)


def test_no_task_reads_a_result_through_hostvars():
    """What comes through `hostvars` loses the mark by which old releases know not to template it."""
    files = [
        *PROJECT.glob("roles/*/tasks/*.yml"),
        *PROJECT.glob("playbooks/*.yml"),
        *PROJECT.glob("awx/playbooks/*.yml"),
    ]
    uses = {use for path in files for use in re.findall(r"hostvars[\w.\[\]]*", path.read_text())}
    assert {use for use in uses if not use.startswith("hostvars.localhost._gpu_rollout.")} == set()
