"""A restart keeps the users' files in a /tmp that the boot empties."""

import pytest
from lab.containers import until

FILL = """
mkdir -p /tmp/run/deep; cd /tmp/run; echo weights >deep/last.pt; ln deep/last.pt best.pt; ln -s deep/last.pt link
chmod 700 .; touch -d 2020-01-01 deep/last.pt; echo 7 >/tmp/train.lock; mkfifo /tmp/pipe
"""
LIST = "find /tmp/run -printf '%p %u %m %n %y %l %TY\\n' | sort; cat /tmp/run/link"


def debian(node, kind, **options):
    """Its boot empties /tmp as that of Debian 12 does, or mounts a new one as that of Debian 13 does."""
    ct = node.container(200, systemd=True, **options)
    if kind == "tmpfs":
        ct.unit("tmp", "/bin/mount -t tmpfs -o mode=1777 none /tmp", "Type=oneshot", enabled=True)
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

    assert (answer["ready"], answer["action"]) == (True, "restarted"), answer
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
    assert (answer["reason"], node.tasks()) == ("restart_unsafe", []), answer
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
