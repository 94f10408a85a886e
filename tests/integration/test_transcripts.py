"""The stand-in Proxmox against answers recorded from Proxmox's own code, for all that the product relies on."""

import json
import re
import subprocess

import pytest
import requests
from lab.containers import until
from lab.toolbox import PROJECT

RECORDING = PROJECT / "tests/recorded/proxmox.json"

UPID = re.compile(r"UPID:[\w-]+:[0-9A-F]{8}:[0-9A-F]{8,9}:[0-9A-F]{8}(:\w+:\d+:[^:]+:)")
# The values that the product acts on. All others need only exist in the recording, with the same type.
DECISIVE = {"status", "exitstatus", "ha", "lock", "template", "type", "user", "tokenid", "pending", "delete", "quorate"}
RIGHTS = {
    "ops@pve": ["VM.Audit", "VM.PowerMgmt"],
    "audit@pve": ["VM.Audit"],
    "power@pve": ["VM.PowerMgmt"],
    "sys@pve": ["Sys.Audit"],
}


def hook(world):
    world.node.write("/var/lib/vz/snippets/hook.sh", "#!/bin/sh\necho hook refuses; exit 1", "755")
    world.container(107, start=False, hookscript="local:snippets/hook.sh")


def running(vmid, **keys):
    return lambda world: world.container(vmid, **keys)


def stopped(vmid, fault=None, **keys):
    return lambda world: (world.container(vmid, start=False, **keys), world.node.proxmox_fault(**fault or {}))


def under_ha(state, **options):
    return lambda world: world.container(110, **options).put_under_ha().write_text(json.dumps(state))


def file_lock(world):
    world.container(101)
    world.node.spawn("flock", "/run/lock/lxc/pve-config-101.lock", "sleep", "60")
    until(lambda: "FLOCK" in world.node.path("/proc/locks").read_text())


def nothing(_world):
    pass


PENDING = ["swap: 512", "memory: 1024", "[pve:pending]", "memory: 2048", "dev1: /dev/zero", "delete: swap"]
# Each story is a set-up and the recorded exchanges that follow one another on it.
HTTPS = [
    (
        nothing,
        "ticket_login_ok ticket_login_bad_password token_bad_secret no_credentials status_forbidden stop_forbidden",
    ),
    (nothing, "status_unknown_vmid stop_unknown_vmid status_node_unreachable unknown_path task_status_unknown"),
    (nothing, "permissions_for_path permissions_none_for_path cluster_status_forbidden cluster_status"),
    (
        running(101),
        "cluster_resources_before_statistics status_running start_already_running unknown_parameter_stop_timeout",
    ),
    (running(101), "stop_ok task_status_ok task_log_ok task_status_other_user stop_not_running start_ok"),
    (running(103), "lock status_locked stop_locked_backup task_status_error"),
    (file_lock, "stop_config_file_lock_held"),
    (stopped(102), "status_stopped quorum start_without_quorum cluster_status_without_quorum"),
    (stopped(104, lines=PENDING), "pending"),
    (stopped(105, dev0="/dev/nvidia0"), "unplug start_missing_device"),
    (stopped(106, template=1), "status_template start_template"),
    (hook, "start_hookscript_fails"),
    (stopped(107, {"start_fails": "stand-in lxc-start error line"}), "start_lxc_aborts"),
    (stopped(107, {"start_warning": "stand-in pre-start warning"}), "start_with_warnings task_status_warnings"),
    (under_ha("started"), "status_ha_managed ha_stop"),
    (under_ha("stopped", start=False), "ha_start"),
    (under_ha("error"), "ha_stop_in_error_state"),
]
PVESH = [
    (
        running(101),
        "status_running start_already_running status_unknown_vmid unknown_path stop_ok stop_not_running start_ok",
    ),
    (running(103), "lock stop_locked_backup"),
    (stopped(102), "quorum start_without_quorum"),
    (stopped(105, dev0="/dev/nvidia0"), "unplug start_missing_device"),
    (stopped(107, {"start_warning": "stand-in pre-start warning"}), "start_with_warnings"),
    (under_ha("started"), "ha_stop"),
]


class World:
    def __init__(self, node):
        self.node = node
        self.last_task = None
        self.changes = {
            "lock": lambda: self.latest.configure("lock: backup"),
            "quorum": node.lose_quorum,
            "unplug": node.path("/dev/nvidia0").unlink,
        }

    def container(self, vmid, **options):
        self.latest = self.node.container(vmid, gpus=[], hostname=f"ct{vmid}", **options)
        return self.latest

    def replay(self, section, story):
        recorded = {case["id"]: case for case in json.loads(RECORDING.read_text())[section]}
        for name in story.split():
            if name in self.changes:
                self.changes[name]()
            else:
                yield recorded[name]

    def send(self, case):
        api = self.node.cluster.api
        request = case["request"]
        (manner, _, identity) = case["auth"].partition(" ")
        rights = [] if "noacl" in identity else RIGHTS.get(identity.partition("!")[0], [])
        login = api.token(rights, identity=identity or "none@pve")
        parameters = dict(request["parameters"])
        secret = "wrong" if "bad" in case["id"] else login.get("api_token_secret") or login["api_password"]
        self.headers = {"Authorization": f"PVEAPIToken={identity}={secret}"} if manner == "token" else {}
        if manner == "password":
            parameters["password"] = secret
        path = request["path"] if "unknown" in case["id"] else UPID.sub(lambda _: self.last_task, request["path"])
        return self.http(request["method"], path, parameters)

    def http(self, method, path, parameters=None):
        api = self.node.cluster.api
        where = "params" if method == "GET" else "data"
        url = f"https://127.0.0.1:{api.port}{path}"
        return requests.request(
            method, url, headers=self.headers, verify=api.ca_path, timeout=30, **{where: parameters}
        )

    def finish(self):
        path = f"/api2/json/nodes/pve1/tasks/{self.last_task}"
        result = until(lambda: self.http("GET", f"{path}/status").json()["data"].get("exitstatus"))
        return result, [line["t"] for line in self.http("GET", f"{path}/log").json()["data"]]


def assert_fits(ours, theirs, key=None):
    if isinstance(theirs, dict):
        assert DECISIVE & set(theirs) <= set(ours) <= set(theirs), (ours, theirs)
        for name in set(ours) & set(theirs):
            assert_fits(ours[name], theirs[name], key if key in (*DECISIVE, "errors") else name)
    elif isinstance(theirs, list):
        for row in ours:
            label = next(name for name in ("key", "id", "n", "type") if name in row)
            for twin in (recorded for recorded in theirs if recorded.get(label) == row[label]):
                assert_fits(row, twin)
    elif key in (*DECISIVE, "message", "errors", "t"):
        assert ours == theirs
    else:
        assert type(ours) is type(theirs)


def without_ids(text):
    return UPID.sub(r"UPID\1", text)


@pytest.mark.parametrize(("arrange", "story"), HTTPS, ids=[story.split()[-1] for _, story in HTTPS])
def test_https(node, arrange, story):
    world = World(node)
    arrange(world)
    for case in world.replay("cases", story):
        answer = world.send(case)
        recorded = case["response"]
        assert answer.status_code == recorded["status"], case["id"]
        assert answer.reason == recorded["reason"], case["id"]
        assert bool(answer.text) == bool(recorded["body"]), case["id"]
        if recorded["body"]:
            assert_fits(answer.json(), json.loads(recorded["body"]))
        if "task" in case:
            world.last_task = answer.json()["data"]
            assert without_ids(world.last_task) == without_ids(json.loads(recorded["body"])["data"])
            log = [line["t"] for line in json.loads(case["task"]["log_body"])["data"]]
            assert world.finish() == (case["task"]["exitstatus"], log), case["id"]


@pytest.mark.parametrize(("arrange", "story"), PVESH, ids=[story.split()[-1] for _, story in PVESH])
def test_pvesh(node, arrange, story):
    world = World(node)
    arrange(world)
    for case in world.replay("pvesh", story):
        done = subprocess.run([*node.prefix(), *case["argv"]], capture_output=True, text=True)
        assert bool(done.returncode) == bool(case["exit_code"]), case["id"]
        assert done.stderr == case["stderr"], case["id"]
        if case["stdout"].startswith("{"):
            assert_fits(json.loads(done.stdout), json.loads(case["stdout"]))
        else:
            assert without_ids(done.stdout) == without_ids(case["stdout"]), case["id"]
