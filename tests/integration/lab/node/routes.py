"""The stand-in's handlers for /nodes/NODE/..., shared by pvesh and the HTTPS API."""

import os
import re

import guests
import workers
from guests import PVE, Config, Failure

_NUMBERS = ("unprivileged", "memory", "swap", "cores", "template")


class BadParameter(Failure):
    def __init__(self, name, text):
        super().__init__("Parameter verification failed.")
        self.errors = {name: text}


class NoRoute(Failure):
    pass


def handle(method, path, parameters, user):
    with open("/run/requests.log", "a") as log:
        log.write(f"{user} {method} {path}\n")
    for verb, pattern, allowed, handler in ROUTES:
        match = re.fullmatch(rf"/nodes/[^/]+{pattern}", path)
        if match and verb == method:
            for name in set(parameters) - set(allowed):
                text = "property is not defined in schema and the schema does not allow additional properties"
                raise BadParameter(name, text)
            return handler(user, *match.groups(), **parameters)
    raise NoRoute(f"Method '{method} {path}' not implemented")


def _typed(key, value):
    return int(value) if key in _NUMBERS else value


def _is_running(vmid):
    return guests.is_running(vmid) or guests.in_post_stop(vmid)


def status(_user, vmid):
    if guests.in_post_stop(vmid) and guests.fault("status_fails_in_stop"):
        raise Failure("failed to read from command socket: Connection reset by peer")
    values = Config(vmid).values
    running = _is_running(vmid)
    ha = workers.ha_state(vmid)
    return {
        "vmid": int(vmid),
        "type": "lxc",
        "name": values.get("hostname", f"CT{vmid}"),
        "status": "running" if running else "stopped",
        "ha": {"managed": 1, "state": ha} if ha else {"managed": 0},
        **({"pid": pid} if running and (pid := guests.init_pid(vmid)) > 0 else {}),
        **{key: _typed(key, values[key]) for key in ("lock", "tags", "template") if key in values},
    }


def containers(user):
    rows = [status(user, name.removesuffix(".conf")) for name in os.listdir(f"{PVE}/lxc") if name.endswith(".conf")]
    return [{key: value for key, value in row.items() if key != "ha"} for row in rows]


def machines(_user):
    listed = guests.load(f"{PVE}/.vmlist").get("ids", {})
    ours = [vmid for vmid, row in listed.items() if (row["type"], row["node"]) == ("qemu", guests.node_name())]
    return [{"vmid": int(vmid), "name": f"vm{vmid}", "status": "running"} for vmid in ours]


def pending(_user, vmid):
    config = Config(vmid)
    deleted = config.pending.pop("delete", "").split(",")
    rows = {key: {"key": key, "value": _typed(key, value)} for key, value in config.values.items()}
    for key, value in config.pending.items():
        rows.setdefault(key, {"key": key})["pending"] = _typed(key, value)
    return [{**row, **({"delete": 1} if key in deleted else {})} for key, row in rows.items()]


def power(user, vmid, action):
    running = _is_running(vmid)
    if action == "start" and running:
        raise Failure(f"CT {vmid} already running")
    if action != "start" and not running:
        raise Failure(f"CT {vmid} not running")
    if action == "start" and not os.lstat(f"{PVE}/local").st_mode & 0o200:
        raise Failure("cluster not ready - no quorum?")
    if workers.ha_state(vmid):
        return workers.start_task(f"ha{action}", vmid, user, lambda _: workers.ha_request(vmid, action))
    return workers.start_task(f"vz{action}", vmid, user, workers.start if action == "start" else workers.stop)


def shutdown(user, vmid, **_):
    """Only for the benchmark's contender; the product never sends it."""
    return power(user, vmid, "stop")


def _describe(upid):
    if not os.path.exists(workers.log_path(upid)):
        raise BadParameter("upid", "no such task")
    _, node, pid, pstart, started, kind, vmid, user, _ = upid.split(":")
    user, _, token = user.partition("!")
    numbers = {"pid": int(pid, 16), "pstart": int(pstart, 16), "starttime": int(started, 16)}
    return {
        "upid": upid,
        "node": node,
        "type": kind,
        "id": vmid,
        "user": user,
        **numbers,
        **({"tokenid": token} if token else {}),
    }


def task_status(_user, upid):
    description = _describe(upid)
    result = workers.exit_status(upid)
    return {**description, **({"status": "running"} if result is None else {"status": "stopped", "exitstatus": result})}


def task_log(_user, upid, limit=50):
    _describe(upid)
    lines = workers.log_lines(upid) or ["no content"]
    return [{"n": number, "t": line} for number, line in enumerate(lines[: int(limit) or None], 1)]


def tasks(user, vmid=None, source="archive"):
    rows = []
    for upid in workers.all_tasks():
        result = workers.exit_status(upid)
        wanted = source in ("all", "active" if result is None else "archive")
        if wanted and vmid in (None, upid.split(":")[6]) and user in ("root@pam", upid.split(":")[7]):
            rows.append({**_describe(upid), "status": result or "RUNNING"})
    return rows


ROUTES = [
    ("GET", "/lxc", [], containers),
    ("GET", "/qemu", [], machines),
    ("GET", r"/lxc/(\d+)/status/current", [], status),
    ("GET", r"/lxc/(\d+)/pending", [], pending),
    ("POST", r"/lxc/(\d+)/status/(stop|start)", [], power),
    ("POST", r"/lxc/(\d+)/status/shutdown", ["forceStop", "timeout"], shutdown),
    ("GET", "/tasks", ["vmid", "source"], tasks),
    ("GET", "/tasks/([^/]+)/status", [], task_status),
    ("GET", "/tasks/([^/]+)/log", ["limit"], task_log),
]
