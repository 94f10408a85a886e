"""The stand-in pvesh and pct, and the node's end of the HTTPS API."""

import json
import os
import sys
import time

import guests
import routes
import workers
from guests import Failure, fault


def api():
    try:
        answer = {"status": 200, "data": routes.handle(*json.loads(sys.argv[1]))}
    except Failure as failure:
        status = {routes.BadParameter: 400, routes.NoRoute: 501}.get(type(failure), 500)
        answer = {"status": status, "message": str(failure), "errors": getattr(failure, "errors", None)}
    print(json.dumps(answer))


def _start_up():
    """The real commands spend over a second loading Perl."""
    with open("/proc/self/stat") as stat:
        started = int(stat.read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    time.sleep(max(0, fault("cli_seconds", 0) - (time.clock_gettime(time.CLOCK_BOOTTIME) - started)))


def _finish(upid):
    while (result := workers.exit_status(upid)) is None:
        time.sleep(0.02)
    for line in workers.log_lines(upid)[:-1]:
        print(line)
    if result.startswith("WARNINGS"):
        print(f"Task finished with {result.split()[1]} warning(s)!", file=sys.stderr)
    elif result != "OK":
        print(result, file=sys.stderr)
        return False
    return True


def _refuse(text, code=255):
    print(text, file=sys.stderr)
    sys.exit(code)


def pvesh():
    _start_up()
    if fault("pvesh_warning"):
        print(fault("pvesh_warning"), file=sys.stderr)
    verb, path, *words = sys.argv[1:]
    parameters = {name.lstrip("-"): value for name, value in zip(words[::2], words[1::2])}
    parameters.pop("output-format", None)
    path = "/" + path.lstrip("/")
    try:
        data = routes.handle({"create": "POST"}.get(verb, verb.upper()), path, parameters, "root@pam")
    except routes.NoRoute:
        _refuse(f"No '{verb}' handler defined for '{path}'", 1)
    except Failure as failure:
        _refuse(failure)
    if verb == "create":
        if fault("lose_answer") and path.endswith(fault("lose_answer")):
            os.kill(os.getpid(), 9)
        _finish(data)  # and exits 0 even if the task has failed
    print(json.dumps(data, sort_keys=True))


def pct():
    _start_up()
    verb, vmid, *rest = sys.argv[1:]
    steps = ("stop", "start") if verb == "reboot" else (verb,)
    try:
        guests.Config(vmid)
        if verb == "status":
            print(f"status: {'running' if guests.is_running(vmid) else 'stopped'}")
        elif verb == "exec":
            if not guests.is_running(vmid):
                raise Failure(f"container '{vmid}' not running!")
            os.execvp("lxc-attach", ["lxc-attach", "-n", vmid, "--keep-env", *rest])
        elif not all(_finish(routes.power("root@pam", vmid, step)) for step in steps):
            sys.exit(255)
    except Failure as failure:
        _refuse(failure)
