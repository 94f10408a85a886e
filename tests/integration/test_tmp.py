"""A restart keeps the users' files in a /tmp that the boot empties."""

import pytest
from lab.containers import until
from lab.nodes import answer_of

FILL = """
mkdir -p /tmp/run/deep; cd /tmp/run; echo weights >deep/last.pt; ln deep/last.pt best.pt; ln -s deep/last.pt link
chmod 700 .; touch -d 2020-01-01 deep/last.pt; echo 7 >/tmp/train.lock; mkfifo /tmp/pipe
"""
LIST = "find /tmp/run -printf '%p %u %m %n %y %l %TY\\n' | sort; cat /tmp/run/link"
NEST = """
import os, sys
os.chdir("/tmp")
for _ in range(1100):
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
open(sys.argv[2], "w").close()
"""
# Whoever opens a file that has a lease waits, and the lease's holder gets a signal.
HOLD_UP_READERS = """
import fcntl, os, signal, sys, time
signal.signal(signal.SIGIO, lambda *_: open("/run/reader-waits", "w"))
fcntl.fcntl(os.open(sys.argv[1], os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
open("/run/leased", "w")
time.sleep(1000)
"""
SPARSE = "stat -c '%s %b' /tmp/data.mdb; tail -c 8 /tmp/data.mdb"
THOROUGH = pytest.mark.thorough


def debian(node, kind, **options):
    """Its boot empties /tmp as that of Debian 12 does, or mounts a new one as that of Debian 13 does."""
    ct = node.container(200, systemd=True, **options)
    if kind == "tmpfs":
        ct.unit("tmp", "/bin/mount -t tmpfs -o mode=1777,size=200M none /tmp", "Type=oneshot", enabled=True)
    else:
        ct.write("/etc/tmpfiles.d/tmp.conf", "D /tmp 1777 root root -\n")
        ct.unit("tmp", "/bin/systemd-tmpfiles --create --remove --boot tmp.conf", "Type=oneshot", enabled=True)
    ct.as_alice(FILL)
    return ct


@pytest.mark.parametrize("privileged", [False, True])
@pytest.mark.parametrize("kind", ["folder", "tmpfs"])
def test_the_files_are_at_their_paths_afterwards(node, reset, kind, privileged):
    ct = debian(node, kind, privileged=privileged)
    before = ct.sh(LIST)

    answer = reset(restart="always")

    assert answer["ready"] is True, answer
    assert answer["action"] == "restarted", answer
    assert ct.sh(LIST) == before
    assert ct.sh("ls -A /tmp; stat -c %a /tmp; ls -d /.clean* 2>/dev/null || true") == "run\n1777\n"
    assert not node.path("/run/cleanslate-gpu/tmp-200").exists()


@pytest.mark.parametrize("kind", ["folder", "tmpfs"])
def test_discard_opts_out(node, reset, kind):
    ct = debian(node, kind)
    answer = reset(restart="always", tmp="discard")
    assert "the restart discards /tmp, which has run/best.pt" in answer.warnings, answer
    assert ct.sh("ls -A /tmp") == ""


def test_what_cannot_be_kept_refuses_the_restart_unless_it_is_only_clutter(node, reset):
    ct = debian(node, "folder")
    ct.sh("mkdir /tmp/torchinductor_root; touch /tmp/torchinductor_root/x; mount -t tmpfs none /tmp/torchinductor_root")
    answer = reset(restart="always")
    assert answer["reason"] == "restart_unsafe", answer
    assert node.tasks() == [], answer
    assert "gpu_reset_tmp=discard" in answer["advice"]
    ct.sh("rm -r /tmp/run")
    assert reset(restart="always")["ready"]


def test_a_stop_that_fails_leaves_tmp_as_it_was(node, reset):
    ct = debian(node, "folder")
    before = ct.sh(f"{LIST}; ls -A /tmp /; grep -c tmp /proc/mounts")
    node.proxmox_fault(lock_at_stop="backup")
    assert reset(restart="always")["reason"] == "restart_unsafe"
    assert ct.sh(f"{LIST}; ls -A /tmp /; grep -c tmp /proc/mounts") == before


def test_the_next_reset_brings_them_back_after_somebody_elses_start(node, reset):
    ct = debian(node, "folder")
    before = ct.sh(LIST)
    node.proxmox_fault(start_fails="no")
    assert reset(restart="always")["reason"] == "container_stopped"
    node.proxmox_fault()
    ct.start()
    ct.sh("echo newer >/tmp/run")

    answer = reset()

    assert answer["ready"], answer
    assert ct.sh(LIST) == before
    assert ct.sh("cat /tmp/run.since-restart-*") == "newer\n"


def test_what_is_written_between_our_look_and_the_stop_is_kept(node):
    ct = debian(node, "folder")
    node.proxmox_fault(cli_seconds=2)
    module = node.start_module("pct_gpu_reset", vmid=200, restart="always")
    until((ct.rootfs / ".cleanslate-gpu/tmp/run").exists)
    ct.as_alice("echo late >/tmp/late.pt")
    module.communicate()
    assert ct.sh("cat /tmp/late.pt") == "late\n"


def at_each_boot(ct, script):
    """Run a script as soon as the boot has made its /tmp."""
    ct.write("/root/boot.sh", script)
    ct.write("/etc/systemd/system/tmp.service.d/then.conf", "[Service]\nExecStartPost=/bin/sh -e /root/boot.sh\n")


def hold_up_the_copy(node, ct):
    """Return the pid of a process that keeps a file of the old /tmp from being read."""
    ct.as_alice("echo slow >/tmp/run/slow.pt")
    node.spawn("python3", "-c", HOLD_UP_READERS, f"/proc/{ct.init}/root/tmp/run/slow.pt")
    until(node.path("/run/leased").exists)
    return node.pids_of("F_SETLEASE")[0]


def test_holes_and_deep_folders_come_back_beside_what_the_boot_has_made(node, reset):
    ct = debian(node, "tmpfs")
    ct.as_alice("truncate -s 1G /tmp/data.mdb; echo records >>/tmp/data.mdb")
    ct.run("python3", "-c", NEST, "d", "kept")
    at_each_boot(ct, f"mkfifo /tmp/service; python3 -c '{NEST}' d new")
    before = ct.sh(f"{SPARSE}; {LIST}")

    answer = reset(restart="always")

    assert answer["ready"], answer
    assert "could not be copied" not in answer.warnings
    assert ct.sh(f"{SPARSE}; {LIST}") == before
    assert ct.sh("find /tmp -name kept") == f"/tmp/{'d/' * 1100}kept\n"
    assert ct.sh("find /tmp -name new -printf %f") == "new"
    assert ct.sh("ls -A /tmp").split() == ["d", "data.mdb", "run", "service"]


def test_deep_folders_of_the_old_boots_services_are_dropped(node, reset):
    ct = debian(node, "folder")
    ct.run("python3", "-c", NEST, "systemd-private-1", "scratch")
    answer = reset(restart="always")
    assert answer["ready"], answer
    assert ct.sh("ls -A /tmp; ls -d /.clean* 2>/dev/null || true") == "run\n"


@pytest.mark.parametrize(
    "cause", ["no room", pytest.param("long paths", marks=THOROUGH), pytest.param("no memory", marks=THOROUGH)]
)
def test_what_cannot_be_copied_comes_back_as_the_mount_that_it_was(node, reset, cause):
    ct = debian(node, "tmpfs")
    ct.as_alice("head -c 2M /dev/urandom >/tmp/run/large.pt")
    at_each_boot(ct, f"mount -t tmpfs -o size={'1M' if cause == 'no room' else '9M'} none /tmp; touch /tmp/service.log")
    if cause == "long paths":
        ct.run("python3", "-c", NEST, "folder", "kept")
    if cause == "no memory":
        node.sh("sed '/^MemAvailable/s/[0-9]\\+/1024/' /proc/meminfo >/run/meminfo")
        node.sh("mount --bind /run/meminfo /proc/meminfo")
    files = f"{LIST}; cksum /tmp/run/large.pt; find /tmp -name kept -printf %d"
    before = ct.sh(files)

    answer = reset(restart="always")

    assert answer["ready"], answer
    assert ct.sh(files) == before
    assert "covers files made since the start: service.log" in answer.warnings
    assert not node.path("/run/cleanslate-gpu/tmp-200").exists()


def test_the_next_reset_finishes_for_a_worker_that_dies_during_the_copy(node, reset):
    ct = debian(node, "tmpfs")
    holder = hold_up_the_copy(node, ct)
    before = ct.sh(LIST)
    module = node.start_module("pct_gpu_reset", vmid=200, restart="always")
    until(node.path("/run/reader-waits").exists, "the copy")
    for pid in node.pids_of("modules.pct_gpu_reset"):
        node.kill(pid)
    module.communicate()
    node.kill(holder)

    answer = reset()

    assert answer["ready"], answer
    assert ct.sh(LIST) == before
    assert ct.sh("ls -A /tmp") == "run\n"


@pytest.mark.parametrize("privileged", [True, pytest.param(False, marks=THOROUGH)])
def test_a_link_that_the_container_makes_during_the_copy_leads_nowhere_on_the_node(node, reset, privileged):
    ct = debian(node, "tmpfs", privileged=privileged)
    node.sh("mkdir -m 777 /run/of-the-node")
    holder = hold_up_the_copy(node, ct)
    before = ct.sh(LIST)
    module = node.start_module("pct_gpu_reset", vmid=200, restart="always")
    until(node.path("/run/reader-waits").exists, "the copy")
    ct.sh("copy=$(find /tmp -name run); mv $copy $copy.moved; ln -s /run/of-the-node $copy")
    node.kill(holder)
    answer = answer_of(module)

    assert node.sh("ls -A /run/of-the-node") == ""
    assert answer["ready"], answer
    assert ct.sh(LIST) == before


def test_a_folder_comes_back_into_a_tmp_that_has_become_a_tmpfs(node, reset):
    ct = debian(node, "folder")
    at_each_boot(ct, "mount -t tmpfs none /tmp")
    before = ct.sh(LIST)
    answer = reset(restart="always")
    assert answer["ready"], answer
    assert ct.sh(LIST) == before
    assert ct.sh("ls -A /tmp; ls -d /.clean* 2>/dev/null || true") == "run\n"


@pytest.mark.parametrize(("kind", "place"), [("folder", "/.cleanslate-gpu"), ("tmpfs", "/run/cleanslate-gpu/tmp-200")])
def test_a_tmp_that_is_not_back_is_named_and_keeps_no_card_from_being_freed(node, reset, kind, place):
    ct = debian(node, kind)
    before = ct.sh(LIST)
    at_each_boot(ct, "umount /tmp || true; mv /tmp /old; ln -s /var/tmp /tmp")
    assert reset(restart="always")["reason"] == "restart_unsafe"
    ct.plant("zombie")

    answer = reset(claim="ann")

    assert node.used() == [0, 0]
    assert answer["reason"] == "restart_unsafe", answer
    assert place in answer["msg"]
    ct.sh("rm /tmp; mv /old /tmp")
    assert reset(claim="bob")["ready"]
    assert ct.sh(LIST) == before


@pytest.mark.parametrize(
    ("kind", "place"), [pytest.param("folder", "/.cleanslate-gpu", marks=THOROUGH), ("tmpfs", "/tmp-200")]
)
def test_with_discard_a_tmp_that_is_not_back_is_only_named(node, reset, verify, kind, place):
    ct = debian(node, kind)
    at_each_boot(ct, "umount /tmp || true; mv /tmp /old; ln -s /var/tmp /tmp")
    assert reset(restart="always")["reason"] == "restart_unsafe"
    for answer in (reset(tmp="discard"), verify()):
        assert answer["ready"], answer
        assert place in answer.warnings


def test_a_folder_that_still_waits_forbids_no_further_restart(node, reset):
    ct = debian(node, "folder")
    before = ct.sh(LIST)
    at_each_boot(ct, "mkdir /tmp/run; mount -t tmpfs -o uid=0 none /tmp/run; rm /etc/systemd/system/tmp.service.d/*")
    assert reset(restart="always")["reason"] == "restart_unsafe"
    ct.sh("umount /tmp/run; rmdir /tmp/run; echo later >/tmp/later.pt")
    ct.sh("mkdir /.cleanslate-gpu/tmp/busy; mount -t tmpfs none /.cleanslate-gpu/tmp/busy")
    ct.plant("stuck")

    answer = reset()

    assert answer["ready"] is True, answer
    assert answer["action"] == "restarted", answer
    assert ct.sh(LIST) == before
    assert ct.sh("cat /tmp/later.pt") == "later\n"
