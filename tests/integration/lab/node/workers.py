"""The stand-in's tasks: detached workers with a log file, as Proxmox has them."""

import contextlib
import fcntl
import glob
import os
import subprocess
import time

import guests
from guests import PVE, Config, Failure, fault

LOGS = "/var/log/pve/tasks"
LOCK_SECONDS = 10


def detach(work):
    """Run `work` in a session of its own, with no descriptor of ours but those it is given."""
    middle = os.fork()
    if middle == 0:
        try:
            os.setsid()
            null = os.open(os.devnull, os.O_RDWR)
            for standard in (0, 1, 2):
                os.dup2(null, standard)
            if os.fork() == 0:
                work()
        finally:
            os._exit(0)
    os.waitpid(middle, 0)


def process_start(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as stat:
        fields = stat.read().rpartition(")")[2].split()
        return None if fields[0] == "Z" else int(fields[19])
    return None


def log_path(upid):
    return f"{LOGS}/{upid.split(':')[4][-1]}/{upid}"


def log_lines(upid):
    with open(log_path(upid)) as log:
        return log.read().splitlines()


def exit_status(upid):
    """None while it runs."""
    pid, start = (int(field, 16) for field in upid.split(":")[2:4])
    if process_start(pid) == start:
        return None
    last = "".join(log_lines(upid)[-1:])
    return last.removeprefix("TASK ").removeprefix("ERROR: ") if last.startswith("TASK ") else "unexpected status"


def all_tasks():
    upids = map(os.path.basename, glob.glob(f"{LOGS}/*/UPID*"))
    return sorted(upids, key=lambda upid: upid.split(":")[4:1:-1], reverse=True)


def start_task(kind, vmid, user, work):
    reader, writer = os.pipe()

    def worker():
        pid = os.getpid()
        upid = (
            f"UPID:{guests.node_name()}:{pid:08X}:{process_start(pid):08X}:{int(time.time()):08X}:{kind}:{vmid}:{user}:"
        )
        os.makedirs(os.path.dirname(log_path(upid)), exist_ok=True)
        log = os.open(log_path(upid), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.write(writer, upid.encode())
        os.close(writer)
        try:
            work(vmid)
            warnings = sum(line.startswith("WARN: ") for line in log_lines(upid))
            say(f"TASK WARNINGS: {warnings}" if warnings else "TASK OK")
        except Failure as failure:
            say(f"TASK ERROR: {failure}")

    detach(worker)
    os.close(writer)
    with open(reader) as answer:
        return answer.readline()


def say(line):
    os.write(1, f"{line}\n".encode())


@contextlib.contextmanager
def config_lock(vmid):
    path = f"/run/lock/lxc/pve-config-{vmid}.lock"
    with open(path, "w") as lock:
        deadline = None
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if deadline is None:
                    say("trying to acquire lock...")
                    deadline = time.monotonic() + LOCK_SECONDS
                if time.monotonic() > deadline:
                    raise Failure(f"can't lock file '{path}' - got timeout") from None
                time.sleep(0.05)
        yield


def require_unlocked(config):
    if config.values.get("lock", "mounted") != "mounted":
        raise Failure(f"CT is locked ({config.values['lock']})")


def hook(config, vmid, phase):
    if "hookscript" in config.values:
        script = "/var/lib/vz/" + config.values["hookscript"].partition(":")[2]
        code = subprocess.run([script, str(vmid), phase]).returncode if os.path.exists(script) else 127
        if code and phase == "pre-start":
            command = f"command '{script} {vmid} {phase}' failed: exit code {code} "
            raise Failure(f"hookscript error for {vmid} on {phase}: {command}")


def stop(vmid):
    with config_lock(vmid):
        config = Config(vmid)
        if fault("lock_at_stop"):
            config.values["lock"] = fault("lock_at_stop")
            config.save()
        require_unlocked(config)
        hook(config, vmid, "pre-stop")
        guests.lxc("lxc-stop", vmid, "--kill")
        while guests.is_running(vmid):
            time.sleep(0.01)
        guests.store(f"/run/post-stop-{vmid}", time.monotonic() + fault("post_stop_seconds", 0))
        if fault("hold_lock_after_stop"):
            detach(lambda: time.sleep(fault("hold_lock_after_stop")))  # inherits the lock
        time.sleep(fault("stop_seconds", 0))


def start(vmid):
    with config_lock(vmid):
        config = Config(vmid)
        if config.values.get("template") == "1":
            raise Failure("you can't start a CT if it's a template")
        require_unlocked(config)
        config.commit_pending()
        guests.write_lxc_config(vmid, config)
        hook(config, vmid, "pre-start")
        if fault("start_fails"):
            say(fault("start_fails"))
        elif (started := guests.lxc("lxc-start", vmid, "-o", f"/var/log/lxc-{vmid}.log")).returncode:
            say(started.stderr)
        if guests.init_pid(vmid) <= 0:
            raise Failure(f"startup for container '{vmid}' failed")
        if fault("start_warning"):
            say(f"WARN: {fault('start_warning')}")
        hook(config, vmid, "post-start")


def ha_state(vmid):
    return guests.load(f"{PVE}/ha/state-{vmid}")


def ha_request(vmid, action):
    """The task is only a receipt; the work is done later, in a task of root's."""
    say(f"Requesting HA {action} for CT {vmid}")
    if ha_state(vmid) == "error":
        say(f"service 'ct:{vmid}' in error state, must be disabled and fixed first")
        command = f"crm-command stop ct:{vmid} 0" if action == "stop" else f"set ct:{vmid} --state started"
        raise Failure(f"command 'ha-manager {command}' failed: exit code 255")

    def become(state):
        time.sleep(fault("ha_seconds", 0.3))
        guests.store(f"{PVE}/ha/state-{vmid}", state)

    def manager():
        become("request_stop" if action == "stop" else "started")
        if action == "start" and fault("ha_moves_to"):
            return migrate(vmid, fault("ha_moves_to"))
        upid = start_task(f"vz{action}", vmid, "root@pam", stop if action == "stop" else start)
        while exit_status(upid) is None:
            time.sleep(0.05)
        if not exit_status(upid).startswith(("OK", "WARNINGS")):
            return become("error")
        return become("stopped") if action == "stop" else None

    detach(manager)


def migrate(vmid, node):
    os.rename(f"{PVE}/nodes/{guests.node_name()}/lxc/{vmid}.conf", f"{PVE}/nodes/{node}/lxc/{vmid}.conf")
    listing = guests.load(f"{PVE}/.vmlist")
    listing["ids"][str(vmid)]["node"] = node
    guests.store(f"{PVE}/.vmlist", listing)
