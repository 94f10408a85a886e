"""What an admin uses every night: the status of many, a green run, metrics, and the history."""

import json
import re
import stat

import pytest
from lab.containers import until
from lab.released import released
from prometheus_client.parser import text_string_to_metric_families

LISTEN = "import socket; s = socket.socket(1, 2); s.bind('/dev/log')\nwhile True: print(s.recv(2000), flush=True)"


def samples(path):
    families = text_string_to_metric_families(path.read_text())
    return [
        (sample.name.removeprefix("cleanslate_gpu_"), sample.labels, sample.value)
        for f in families
        for sample in f.samples
    ]


@pytest.mark.thorough
def test_the_status_ends_with_the_worst_first_and_has_metrics(lab, tmp_path):
    node = lab.node(gpus=6)
    cts = [node.container(200 + gpu, gpus=[gpu]) for gpu in range(5)]
    cts[1].plant("job", does="serve", name='<script>"\\'), cts[2].plant("zombie"), cts[3].plant("job", does="deadlock")
    node.nvml_fault("lost", gpu=4)
    page = tmp_path / "gpu.html"
    metrics = tmp_path / "gpu.prom"
    asked = {"vmid": "all", "gpu_reset_hung_after": 1}
    play = lab.play("gpu_status.yml", gpu_reset_metrics=str(metrics), gpu_reset_html_report=str(page), **asked)
    html = page.read_text()
    assert re.findall(r'class="card (\w+)', html) == ["broken", "hung", "leftover", "idle", "free"]
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    table = re.findall(r"^pve1/(\d+) .*  (\S.*)$", play.output.partition("CARDS USED")[2], re.MULTILINE)
    assert play.status == 0
    assert [(vmid, state.split(" for ")[0]) for vmid, state in table] == [
        ("204", "!! CARD LOST OR UNFIT"),
        ("203", "HUNG"),
        ("202", "LEFTOVER (zombie)"),
        ("201", "idle"),
        ("200", "free"),
    ]
    found = {(name, labels.get("vmid"), labels.get("state")): value for name, labels, value in samples(metrics)}
    assert found["jobs", "203", "hung"] == found["container_broken_cards", "204", None] == 1
    assert found["card_used_bytes", "202", None] == 1 << 30
    assert found["job_quiet_seconds", "203", "hung"] >= 1
    assert stat.S_IMODE(metrics.stat().st_mode) == 0o644
    assert "holder" not in metrics.read_text()
    assert lab.play("gpu_status.yml", gpu_reset_fail_on_broken=True, **asked).status

    night = {"vmid": "200,201,202", "gpu_reset_metrics": str(metrics)}
    play = lab.play("reset_fleet.yml", gpu_reset_busy_ok="Yes", **night)
    assert play.status == 0, play
    assert [(row["reason"], row["ready"]) for row in play.rows][1] == ("busy", False)
    assert [labels["vmid"] for name, labels, value in samples(metrics) if name == "ended_jobs" and value] == ["202"]


def test_a_container_that_we_left_down_is_in_the_metrics(lab, node, ct, tmp_path):
    node.proxmox_fault(start_fails="lxc-start: failed")
    path = tmp_path / "gpu.prom"
    assert lab.play("reset_fleet.yml", vmid=200, gpu_reset_restart="always", gpu_reset_metrics=str(path)).status
    assert [value for name, _, value in samples(path) if name == "container_left_down"] == [1]


def test_who_killed_my_job(lab, node, ct):
    node.spawn("python3", "-c", LISTEN, log="/root/syslog")
    until(node.path("/dev/log").exists)
    node.write("/var/lib/cleanslate-gpu/history/200/20991231T000000.000Z.json", json.dumps(released("history")))
    node.write("/var/lib/cleanslate-gpu/history/200/20991230T000000.000Z.json", '{"format": 1, "ti')
    ct.plant("job", does="deadlock", uid=1000)
    lab.play("reset_training_node.yml", vmid=200, gpu_reset_restart="always", awx_user_name="ann", awx_job_id=7)
    ct.stop()
    play = lab.play("gpu_history.yml", vmid=200)
    old, new = play.row["history"]
    assert play.status == 0
    assert old["asked_by"] is None
    assert old["jobs"]
    assert "is damaged" in play.output
    asker = "ann in AWX job 7 with reset_training_node.yml, as root@pam"
    assert asker in play.output
    assert "SIGTERM, a restart; then ready" in play.output
    assert "in deadlock" in play.output
    assert [job["user"] for job in new["jobs"]] == ["alice"]
    lines = [line for line in node.path("/root/syslog").read_text().splitlines() if "cleanslate-gpu: " in line]
    assert len(lines) == 2
    assert "ending a job" in lines[0]
    assert "restarting it" in lines[1]
    assert asker in lines[0]
