"""reset_fleet.yml."""

import json
import re
from collections import Counter

import pytest
from lab import extras
from lab.caches import plant_inductor

FLEET = "reset_fleet.yml"


def outcomes(play):
    return {(row["host"], row["vmid"]): (row["state"], row["reason"], row["action"]) for row in play.rows}


@pytest.mark.thorough
def test_32_nodes_with_mixed_faults(lab, tmp_path):
    faults = ["zombie", "clean", "job", "orphan", "stuck", "zombie", "clean", "hold"] * 4
    faults[13] = "nvml"
    faults[22] = "lost"
    faults[30] = "unreachable"
    expected = {
        "zombie": ("ready", "clean", "signalled"),
        "orphan": ("ready", "clean", "signalled"),
        "stuck": ("ready", "clean", "restarted"),
        "clean": ("ready", "clean", "none"),
        "job": ("not_ready", "busy", "none"),
        "hold": ("skipped", "held", "none"),
        "nvml": ("not_ready", "cannot_verify", "none"),
        "lost": ("not_ready", "gpu_unhealthy", "none"),
    }
    names = [f"pve{number}" for number in range(1, 33)]
    planted = {}
    for name, fault in zip(names, faults):
        if fault == "unreachable":
            continue
        node = lab.node(name, cluster=f"cluster-{name}")  # each has a container 200
        ct = node.container(200, **{"tags": "gpu-hold"} if fault == "hold" else {})
        if fault in ("zombie", "orphan", "job", "stuck", "hold"):
            planted[name] = ct.plant("zombie" if fault == "hold" else fault, mib=12_800, name="<script>x")
        if fault == "stuck":
            node.kill(planted[name].pid)
        if fault in ("nvml", "lost"):
            node.nvml_fault(*{"nvml": ("init", 9), "lost": ("lost", 1, 3)}[fault])
    page = tmp_path / "reports/fleet.html"

    play = lab.play(FLEET, "-f", "16", inventory=",".join(names), vmid="all", gpu_reset_html_report=str(page))

    wanted = {(name, 200): expected[fault] for name, fault in zip(names, faults) if fault != "unreachable"}
    assert outcomes(play) == {**wanted, ("pve31", None): ("unreachable", "cannot_verify", "none")}, play
    assert [row["host"] for row in play.rows] == names
    assert play.status == 2
    assert play.report["ready"] is False
    for name, holder in planted.items():
        stays = faults[names.index(name)] in ("job", "hold")
        assert holder.alive == stays, name
        assert any(holder.node.used()) == stays, name
    assert play.output.count("MiB BEFORE") == 1
    assert "21 ready, 6 not ready, 4 skipped, 1 unreachable" in play.output
    html = page.read_text()
    assert html.count('class="card ') == 26 * 8
    assert "&lt;script&gt;x" in html
    assert not any(outside in html for outside in ("<script", "http:", "https:", " src="))


@pytest.mark.thorough
def test_the_real_inventory_plugin_selection_and_a_migration(lab):
    first = lab.node("pve1", gpus=2)
    second = lab.node("pve2", gpus=2)
    mover = first.container(202, gpus=[1], tags="team-a")
    containers = [first.container(200, gpus=[0], tags="team-a"), second.container(201, gpus=[0], tags="team-b")]
    first.container(203, start=False), first.container(204, gpus=[]), first.virtual_machine(205)
    zombies = [container.plant("zombie") for container in containers]
    healthy = plant_inductor(containers[0], "/tmp/torchinductor_root")
    token = first.cluster.api.token()
    source = lab.write("lab.proxmox.yml", "plugin: community.proxmox.proxmox\n")
    environment = {
        "ANSIBLE_COLLECTIONS_PATH": str(extras.other_collections()),
        "REQUESTS_CA_BUNDLE": token["ca_path"],
        "PROXMOX_URL": f"https://127.0.0.1:{token['api_port']}",
        "PROXMOX_USER": "ops@pve",
        "PROXMOX_TOKEN_ID": "gpu",
        "PROXMOX_TOKEN_SECRET": token["api_token_secret"],
        "PROXMOX_CA_PATH": token["ca_path"],
    }

    def play(*arguments, **variables):
        return lab.play(FLEET, *arguments, inventory=source, env=environment, **variables)

    assert [row["vmid"] for row in play("--check", gpu_reset_match_tags="team-b").rows] == [201]
    assert [
        row["vmid"] for row in play("--check", "--limit", "proxmox_pve1_lxc", gpu_reset_match_names="train20[02]").rows
    ] == [200, 202]
    assert all(zombie.alive for zombie in zombies)

    def migrate(_method, path):
        """Just after the inventory has been read."""
        if path == "/pools":
            mover.stop()
            mover.config.unlink()
            zombies.append(second.container(202, gpus=[1]).plant("zombie"))

    first.cluster.api.interceptors.append(migrate)
    whole = play()
    assert whole.status == 0, whole
    assert not any(zombie.alive for zombie in zombies)
    assert outcomes(whole) == {
        **dict.fromkeys([("pve1", 200), ("pve2", 201), ("pve2", 202)], ("ready", "clean", "signalled")),
        ("pve1", 203): ("skipped", "container_stopped", "none"),
        ("pve1", 204): ("skipped", "no_gpu", "none"),
        ("pve1", 205): ("skipped", "bad_input", "none"),
    }
    assert healthy.present() == healthy.files
    assert "https as ops@pve!gpu" in whole.output


@pytest.mark.thorough
def test_the_breaker_stops_after_a_canary_that_we_harmed_but_not_after_one_that_we_only_found_dirty(lab):
    nodes = [lab.node(f"pve{number}", gpus=2) for number in (1, 2)]
    canary, other = (node.container(200 + at) for at, node in enumerate(nodes))
    inventory = {node.name: {"vmid": [200 + at]} for at, node in enumerate(nodes)}
    hung = other.plant("zombie")
    nodes[0].nvml_fault("floor", 34, gpu=0)

    play = lab.play(FLEET, inventory=inventory)
    assert [row["reason"] for row in play.rows] == ["unowned_memory", "clean"], play
    assert not hung.alive

    nodes[0].nvml_fault("floor", 0, gpu=0), nodes[0].proxmox_fault(start_fails="no")
    nodes[0].kill(canary.plant("stuck").pid)
    zombie = other.plant("zombie")
    stopped = lab.play(FLEET, inventory=inventory)
    assert [row["state"] for row in stopped.rows] == ["not_ready", "not_reached"], stopped
    assert "breaker" in stopped.output
    assert zombie.alive


@pytest.mark.thorough
def test_two_inventories_with_the_same_node_name_and_vmid(lab):
    sources = []
    zombies = []
    for site in ("east", "west"):
        ct = lab.node(f"pve1.{site}", gpus=2, cluster=site).container(200, hostname=f"train-{site}")
        zombies.append(ct.plant("zombie"))
        hosts = {ct.node.name: {}, ct.name: ct.variables}
        sources.append(lab.write("hosts.yml", json.dumps({site: {"hosts": hosts}})))

    crossed = lab.play(
        FLEET, "-i", sources[1], "--limit", "train-west", inventory=sources[0], gpu_reset_node="pve1.east"
    )
    assert crossed.row["reason"] == "bad_input", crossed
    assert all(zombie.alive for zombie in zombies)

    play = lab.play(FLEET, "-i", sources[1], inventory=sources[0])
    assert [(row["cluster"], row["vmid"], row["ready"]) for row in play.rows] == [
        ("east", 200, True),
        ("west", 200, True),
    ]
    assert play.status == 0
    assert not any(zombie.alive for zombie in zombies)


def test_each_container_keeps_its_own_settings_and_one_call_serves_a_node(lab):
    node = lab.node(gpus=4)
    containers = [node.container(200 + gpu, gpus=[gpu]) for gpu in range(4)]
    planted = [container.plant(kind) for container, kind in zip(containers, ("job", "job", "zombie", "zombie"))]
    inventory = {"pve1": {"vmid": "all"}, **{container.name: container.variables for container in containers[:2]}}
    inventory["train200"]["gpu_reset_live_jobs"] = "End"

    play = lab.play(FLEET, inventory=inventory)

    assert [holder.alive for holder in planted] == [False, True, False, False], play
    assert Counter(row["reason"] for row in play.rows) == {"clean": 3, "busy": 1}
    resets = "".join(part.partition("TASK")[0] for part in play.output.split("Reset the GPUs")[1:])
    assert sorted(re.findall(r"item=([^)]+)", resets)) == ["200", "all"]
    assert [line.split()[0] for line in play.output.splitlines() if "failed=1" in line] == ["train201"]


def test_a_run_that_matches_nothing_fails(lab, node):
    node.container(200, start=False)
    play = lab.play(FLEET, vmid="all")
    assert play.status == 2, play
    assert "no container matched" in play.output
    assert not play.report["ready"]


def test_a_node_is_scanned_once_for_all_its_containers(lab):
    node = lab.node(gpus=4)
    for gpu in range(4):
        node.container(200 + gpu, gpus=[gpu]).plant("zombie")
    witness = f"/proc/{node.plant('bystander').pid}/maps"
    note = "print(1, file=open('/run/reads', 'a'))"
    spy = f"import sys; sys.addaudithook(lambda event, a: event == 'open' and a[0] == '{witness}' and {note})"
    node.write("/run/spy/sitecustomize.py", spy)
    assert node.call("pct_gpu_reset", vmid="all", source="/run/spy:/run/project/collections")["ready"]
    assert node.path("/run/reads").read_text() == "1\n"
