"""One scenario, played out and judged against the design's ten promises.

The oracle trusts nothing that the product says but its verdict. It reads the ledger, /proc, LXC and the files.
"""

import subprocess
import time

from . import managers
from .api import Refused
from .caches import TRITON, plant_inductor, plant_tree
from .containers import WHOLE_SAVE, until
from .nodes import answer_of
from .scenarios import BLOCKERS, HARMLESS, HUNG, LIVE, LOOK_ALIKES, NEED_RESTART, PEOPLE, SAVES, SLIPS, UNREADABLE

OURS = [0, 1]
_PLANTING = {
    "saving": ("job", {"on_term": "save:0.3"}),
    "ignoring": ("job", {"on_term": "ignore"}),
    "with_workers": ("job", {"workers": 2}),
    **dict.fromkeys(("looping", "sweep", "managed", *PEOPLE), ("job", {})),
    **{name: ("saver", {"saves": name, "begins": "/run/begin"}) for name in SAVES},
    **{name: ("job", {"does": name, "on_term": "flag"}) for name in (*HUNG, *LOOK_ALIKES)},
    "slow": ("slow", {"seconds": 1.5}),
}
_FILES = "find /etc /root /tmp /var/tmp /var/lib /usr/local/bin -xdev ! -type d"
_OWN_STATE = (
    "/var/lib/cleanslate-gpu/",
    "/var/lib/lxc/",
    "/tmp/torchinductor_root/",
    "/root/checkpoint",
    "/root/run.wandb",
    "/root/.python_history",
    "/root/train-",
    "/root/board-",
)


class Hang(Exception):
    pass


class Trial:
    def __init__(self, node, scenario, patience=90):
        """The node has four cards, and the product as its one bind."""
        self.node = node
        self.scenario = scenario
        self.patience = patience
        self.broken = []
        self.answers = []
        self._plant()
        self._break_things()

    def _plant(self):
        node = self.node
        wanted = self.scenario
        self.ct = ct = node.container(
            200, gpus=OURS, style=wanted.style, privileged=wanted.privileged, systemd=wanted.systemd
        )
        self.holders = []
        self.bystanders = []
        for position, name in enumerate(wanted.holders):
            kind, options = _PLANTING.get(name, (name, {}))
            holder = ct.holder(kind, checkpoint=f"/root/checkpoint{position}", **options)
            self._start_holder(name, holder)
            self.holders.append(holder.wait())
            if name in ("stuck", "exiting") and wanted.live_jobs != "end":
                node.kill(holder.pid)  # an earlier attempt has made it a leftover
        self.bystanders += [ct.plant("bystander", name="jupyter-lab"), ct.plant("monitor")]
        self.kept = [ct.plant("job", gpus=[0], role="colleague", workers=1)] if wanted.kept else []
        self.outsiders = [node.plant("monitor", name="nvidia-persiste")]
        if wanted.neighbour == "node":
            self.outsiders.append(node.plant("job", gpus=[1]))
        elif wanted.neighbour:
            other = node.container(2000, gpus=[2, 3] if wanted.neighbour == "other_card" else [1])
            self.outsiders.append(other.plant("bystander" if wanted.neighbour == "same_card_idle" else "job"))
        ct.sh("echo weights >/dev/shm/model")
        plant_inductor(ct, "/tmp/torchinductor_root")
        self.roots_own = plant_tree(ct, "/var/kernels/cache", TRITON)
        ct.as_alice("ln -s /var/kernels /home/alice/.triton")
        self.notes = plant_tree(ct, "/tmp/torchinductor_root", {"ab/notes.txt": b"mine", "model.pt": b"mine"})

    def _start_holder(self, name, holder):
        loops = {
            "looping": f"while true; do {holder.command}; sleep 0.1; done",
            "sweep": f"for rate in 1 2 3; do {holder.command} rate=$rate; sleep 40; done",
        }
        if name == "console":
            self.ct.at_a_terminal("/usr/bin/python3", types=f"import subprocess; subprocess.run({holder.argv})")
        elif name == "editor":
            self.ct.at_a_terminal("/usr/bin/vim.tiny", "-u", "NONE", "-n", "-i", "NONE", types=f":!{holder.command}")
        elif name == "managed" and not self.node.pids_of("my.conf"):
            self.bystanders.append(board := self.ct.holder("bystander"))
            managers.supervisord(self.ct, holder.command, board.command)
            board.wait()
        else:
            self.ct.spawn(*["sh", "-c", loops[name]] if name in loops else holder.argv)

    def _break_things(self):
        node = self.node
        ct = self.ct
        wanted = self.scenario
        api = node.cluster.api if wanted.token else None
        self.login = api.token() if api else {}
        if wanted.ha:
            ct.put_under_ha()
        if wanted.nvml:
            values = {"init": 9, "memory": 999, "floor": 2, "high_floor": 34, "remap_error": 999, "fabric_status": 3}
            node.nvml_fault(
                wanted.nvml.removeprefix("high_"),
                values.get(wanted.nvml, 1),
                None if wanted.nvml == "init" else 1,
            )
        faults = {
            "lock_at_stop": {"lock_at_stop": "backup"},
            "lose_stop": {"lose_answer": "stop"},
            "lose_start": {"lose_answer": "start"},
            "slow": {"cli_seconds": 1.1, "stop_seconds": 0.5},
            "warning": {"start_warning": "Systemd 257 detected."},
            "post_stop": {"post_stop_seconds": 1.5, "status_fails_in_stop": True, "pvesh_warning": "a warning"},
            "start_fails": {"start_fails": "lxc-start: failed"},
        }
        node.proxmox_fault(**faults.get(wanted.proxmox, {}))
        lines = {
            "lock": ["lock: backup"],
            "missing_device": ["dev9: /dev/gone"],
            "missing_hook": ["lxc.hook.pre-start: /root/gone.sh"],
            "linked_bind": ["mp0: /lib,mp=/data"],
            "pending": ["[pve:pending]", "memory: 64"],
        }
        ct.configure(*lines.get(wanted.proxmox, []))
        if wanted.proxmox == "full_disk":
            node.sh(
                "d=/var/lib/cleanslate-gpu; mkdir $d; mount -t tmpfs -o size=4k none $d; head -c 4k /dev/zero >$d/x"
            )
        if wanted.proxmox == "damaged_journal":
            node.write("/var/lib/cleanslate-gpu/journal/200.json", '{"vmid": 200, "boo')
        if wanted.proxmox == "no_quorum":
            node.lose_quorum()
        if api and wanted.proxmox.startswith("lose_"):
            api.once("POST", wanted.proxmox[5:], "lose")
        if api and wanted.proxmox == "slow":
            api.once("POST", "stop", 6)  # past the client's time limit
        if api and wanted.proxmox == "flaky":
            for method, route in (("GET", "/status"), ("POST", "/start"), ("GET", "/tasks")):
                api.once(method, route, Refused(595, "Connection refused", body=False))

    def run(self):
        """The promises that were broken, each with what was seen."""
        try:
            self._play()
        except Hang as hang:
            self._expect(6, False, f"{hang} did not return")
        return self.broken

    def _play(self):
        wanted = self.scenario
        self.files = self._installed()
        self._let_hangs_ripen()
        self.people = [*self.node.pids_of("terminal.py")]
        if wanted.slip:
            self._judge_a_slip()
        before = self._state()
        members = self._members()
        planned = self._reset(check=True)
        self._expect(7, self._state() == before, "--check changed something")

        self.ct.sh("touch /run/begin")
        first = self._interrupted() if wanted.interrupt else self._reset()
        if first:
            self._judge_verdict(first)
            predicted = planned["changed"] or planned["failed"]
            self._expect(7, predicted or not first["changed"], "--check predicted no change")
            if "vzstop" not in dict(self.node.tasks()):
                ended = {pid for pid in members if not self.node.is_alive(pid)}
                listed = {process["node_pid"] for process in planned.get("ends", ())}
                self._expect(3, ended <= listed, f"--check did not list {[members[pid] for pid in ended - listed]}")
        self._await_quiet()
        if wanted.interrupt != "worker" and wanted.proxmox != "start_fails":
            self._expect(5, self.ct.init, "the container is down")
        if wanted.proxmox == "start_fails":
            self.node.proxmox_fault()
            self.ct.task("vncproxy")
        if first is None or wanted.proxmox == "start_fails":
            self._await_managers_copy()
            self._let_hangs_ripen()  # the SIGTERM of an interrupted run has woken them
            first = self._reset(restart=self._later_restart)
            self._judge_verdict(first)
        # HA does not start a service again once it is in state error; that takes an admin.
        if not (wanted.ha and wanted.proxmox == "start_fails" and not self.ct.init):
            self._expect(5, self.ct.init, "the container is still down after the next run")
            self._judge_the_rest(first)

    def _judge_a_slip(self):
        """A mistyped `keep` may end what is proven hung, and leftovers: it cannot have meant those."""
        wanted = self.scenario
        healthy = [holder for name, holder in zip(wanted.holders, self.holders) if name in LIVE and name not in HUNG]
        if healthy:
            self._reset(**SLIPS[wanted.slip], restart="never")
            self._expect(10, all(holder.alive for holder in healthy), f"the slip {SLIPS[wanted.slip]} ended a job")

    def _await_managers_copy(self):
        """supervisord starts the job again if it was not told to stop it. A reset ends only what it has seen."""
        if "managed" in self.scenario.holders:
            job = self.holders[self.scenario.holders.index("managed")]
            status = "supervisorctl -c /root/my.conf status"
            until(
                lambda: job.alive or not self.node.pids_of("my.conf") or "STOPPED" in self.ct.sh(status, check=False),
                "supervisord's copy of the job",
            )

    def _let_hangs_ripen(self):
        if self.scenario.live_jobs == "end_hung":
            time.sleep(2)

    @property
    def _later_restart(self):
        """`always` means once."""
        done = self.scenario.restart == "always" and "vzstop" in dict(self.node.tasks())
        return "if_needed" if done else self.scenario.restart

    def _judge_the_rest(self, first):
        self._call("torchinductor_cache_purge")
        verdict = self._call("gpu_memory_assert", keep=self._keep, nvml_timeout=self._nvml_seconds)
        self._judge_verdict(verdict)
        self._judge_force()
        self._judge_losses(first)
        self._expect(8, self._installed() == self.files, f"new files: {self._installed() - self.files}")
        self._expect(0, first["ready"] or self._excuse(), f"not ready without a cause: {first['msg']}")
        settled = self._state()
        second = self._reset(restart=self._later_restart)
        self._expect(
            7, not second["changed"] and self._state() == settled, f"a second run changed something: {second['msg']}"
        )
        self._expect(7, not self._call("torchinductor_cache_purge")["changed"], "a second purge changed something")

    def _judge_verdict(self, answer):
        self._expect(1, answer["failed"] or answer["ready"], "exit 0 without ready")
        if answer["ready"]:
            excused = [1024 * len(self.kept), 0]
            self._expect(1, self.node.used()[:2] == excused, f"ready with {self.node.used()} MiB")
            self._expect(1, (answer["reason"] == "kept") == bool(self.kept), f"ready as {answer['reason']}")
            self._expect(1, not any(holder.alive for holder in self.holders), "ready with a holder alive")
            self._expect(1, self.scenario.nvml in ("", *HARMLESS), "ready with a card that is unreadable or unfit")

    def _judge_force(self):
        wanted = self.scenario
        stops = [kind for kind, _ in self.node.tasks()].count("vzstop")
        spared = wanted.spares
        needed = wanted.restart == "always" or (wanted.restart != "never" and set(wanted.holders) & set(NEED_RESTART))
        useless = wanted.neighbour in ("same_card", "node") or wanted.nvml not in ("", "high_floor", *HARMLESS)
        self._expect(2, stops <= (bool(needed) and not useless), f"{stops} stops")
        self._expect(3, all(outsider.alive for outsider in self.outsiders), "an outsider was ended")
        self._expect(3, stops or all(bystander.alive for bystander in self.bystanders), "a bystander was ended")
        self._expect(3, stops or all(map(self.node.is_alive, self.people)), "a person's program was ended")
        if spared or self.kept:
            jobs = [*self.kept, *(holder for name, holder in zip(wanted.holders, self.holders) if name in spared)]
            self._expect(3, not stops and all(self.node.is_alive(job.pid) for job in jobs), "a spared job was ended")

    def _judge_losses(self, first):
        shm = self.ct.path("/dev/shm/model")
        self._expect(4, self.ct.init and shm.exists(), "/dev/shm was lost")
        self._expect(4, self.ct.init and self.notes.present() == self.notes.files, "a user's file was deleted")
        self._expect(
            9, self.ct.init and self.roots_own.present() == self.roots_own.files, "a user had root's files deleted"
        )
        for position, (name, holder) in enumerate(zip(self.scenario.holders, self.holders)):
            checkpoint = self.ct.rootfs / f"root/checkpoint{position}"
            if name in ("saving", "stopped") and not holder.alive:
                saved = checkpoint.exists() and checkpoint.read_text() == "complete\n"
                self._expect(4, saved, f"a checkpoint was lost: {first['msg']}")
            if name in SAVES and not holder.alive:
                whole = checkpoint.exists() and checkpoint.stat().st_size == WHOLE_SAVE
                self._expect(4, whole, f"a save {name} was cut: {first['msg']}")

    def _excuse(self):
        wanted = self.scenario
        restart = wanted.restart == "always" or set(wanted.holders) & set(NEED_RESTART)
        return (
            wanted.nvml in (*UNREADABLE, "lost", "recovery", "high_floor")
            or wanted.neighbour in ("same_card", "node")
            or wanted.spares
            or (restart and (wanted.restart == "never" or wanted.kept or wanted.proxmox in BLOCKERS))
            or ("unowned" in wanted.holders and wanted.neighbour == "same_card_idle")
        )

    def _interrupted(self):
        """The answer, if the run ended before its moment came."""
        wanted = self.scenario
        node = self.node
        began = time.monotonic()
        init = self.ct.init
        process = self._start("pct_gpu_reset", **self._options())
        come = {
            "signal": lambda: node.path("/var/lib/cleanslate-gpu/history").exists(),
            "stop": lambda: not node.is_alive(init),
            "start": lambda: "vzstart" in dict(node.tasks()),
        }.get(wanted.interrupt_at, lambda: time.monotonic() - began > wanted.interrupt_at)
        until(lambda: process.poll() is not None or come(), "the moment to interrupt", self.patience)
        if process.poll() is not None:
            return answer_of(process)
        if wanted.interrupt == "caller":
            process.stdout.close()
            process.wait()
            return None
        pids = node.pids_of("modules.pct_gpu_reset")
        chosen = " ".join(map(str, pids if wanted.interrupt == "worker" else pids[:1]))
        node.kill(chosen, "KILL" if wanted.interrupt == "worker" else wanted.interrupt)
        process.communicate()
        return None

    def _await_quiet(self):
        """Until our worker, and whatever Proxmox was still doing, have ended."""
        try:
            until(
                lambda: not any(map(self.node.pids_of, ("modules.pct_gpu_reset", "pvesh", "lab-api"))),
                seconds=self.patience,
            )
        except AssertionError:
            raise Hang("the worker") from None

    @property
    def _nvml_seconds(self):
        return 2 if self.scenario.nvml == "hang" else 30

    @property
    def _keep(self):
        return "role=colleague" if self.kept else None

    def _members(self):
        """The container's processes that would stay if left alone, with their commands."""
        pids = "find /sys/fs/cgroup/lxc/200 -name cgroup.procs -exec cat {} +"
        script = f"for p in $({pids}); do echo $p $(cat /proc/$p/comm); done"
        found = dict(line.partition(" ")[::2] for line in self.node.sh(script, check=False).splitlines())
        return {
            int(pid): name
            for pid, name in found.items()
            if name in ("python3", "sh", "sleep", "supervisord", "jupyter-lab") and self.node.is_alive(pid)
        }

    def _options(self, **changes):
        wanted = self.scenario
        timeout = 3 if "lock: " in self.ct.config.read_text() else 60
        return {
            "live_jobs": wanted.live_jobs,
            "restart": wanted.restart,
            "timeout": timeout,
            "grace": 1.5,
            "hung_grace": 1,
            "hung_after": 1,
            "keep": self._keep,
            "nvml_timeout": self._nvml_seconds,
            **changes,
        }

    def _reset(self, **changes):
        return self._call("pct_gpu_reset", **self._options(**changes))

    def _start(self, module, **options):
        return self.node.start_module(module, source=self.node.bound[0], vmid=200, **self.login, **options)

    def _call(self, module, **options):
        try:
            self.answers.append(answer_of(self._start(module, **options), self.patience))
        except subprocess.TimeoutExpired:
            raise Hang(module) from None
        return self.answers[-1]

    def _state(self):
        alive = [process.alive for process in (*self.holders, *self.bystanders)]
        return self.ct.init, alive, self.node.used(), self.node.tasks()

    def _installed(self):
        names = (
            self.node.sh(_FILES).split()
            + self.node.sh(f"cd /var/lib/lxc/200/rootfs; {_FILES.replace(' /', ' ./')} 2>/dev/null || true").split()
        )
        return {name for name in names if not name.lstrip(".").startswith(_OWN_STATE)}

    def _expect(self, promise, holds, seen):
        """Promise 0 is the product's purpose: a container that can be made ready is."""
        if not holds:
            self.broken.append((promise, seen))
