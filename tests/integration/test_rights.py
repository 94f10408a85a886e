"""An ordinary user of a container gains nothing through us."""

import pytest
from lab.caches import TRITON, plant_inductor, plant_tree


@pytest.mark.parametrize("privileged", [False, True])
def test_a_link_in_a_users_home_deletes_nothing_of_roots(node, purge, privileged):
    ct = node.container(200, privileged=privileged)
    roots = plant_tree(ct, "/srv/kernels/cache", TRITON)
    ct.as_alice("ln -s /srv/kernels /home/alice/.triton")
    assert not purge(check=True)["changed"]
    assert not purge()["changed"]
    assert not purge(paths=["/home/alice/.triton/cache"])["changed"]
    assert roots.present() == roots.files


def test_a_link_to_the_users_own_cache_is_followed(ct, purge):
    own = plant_tree(ct, "/srv/alice/cache", TRITON, uid=1000)
    ct.as_alice("ln -s /srv/alice /home/alice/.triton")
    purge()
    assert own.present() == []


def test_a_path_from_a_users_job_is_walked_with_that_users_rights(lab, ct):
    roots = plant_inductor(ct, "/srv/cache")
    own = plant_tree(ct, "/srv/triton", TRITON, uid=1000)
    ct.plant("job", uid=1000, env={"TORCHINDUCTOR_CACHE_DIR": roots.root, "TRITON_CACHE_DIR": own.root})
    play = lab.play("reset_training_node.yml", vmid=200)
    assert roots.present() == roots.files, play
    assert own.present() == []


@pytest.mark.parametrize(
    ("arrange", "runs"),
    [
        ("true", True),
        ("chown alice /opt/conda/bin", False),
        ("chown alice /opt/conda", False),
        ("chmod o+w /opt/conda/bin/nvidia-smi", False),
        ("cd /opt/conda/bin; mv nvidia-smi /home/alice/; ln -s /home/alice/nvidia-smi", False),
    ],
)
def test_a_program_that_a_user_can_replace_is_never_run(ct, verify, arrange, runs):
    ct.write("/opt/conda/bin/nvidia-smi", "#!/bin/sh\ntouch /root/ran", "755")
    ct.sh(arrange)
    verify(check=True)
    assert ct.path("/root/ran").exists() is runs


def test_a_file_that_is_named_like_a_card_is_none(node, verify):
    ours = node.container(200, gpus=[1])
    theirs = node.container(201, gpus=[0], privileged=True)
    forger = theirs.holder("bystander", maps="/dev/nvidia0")
    script = "mount -t tmpfs none /mnt; mkdir /mnt/.gpu; mount --rbind /dev/.gpu /mnt/.gpu; mount --move /mnt /dev"
    theirs.sh("mkdir /mnt")
    theirs.spawn("unshare", "-m", "sh", "-ec", f"{script}; echo x >/dev/nvidia0; exec {forger.command}")
    forger.wait()
    # From the node, an absolute link leads to the node's own device.
    node.sh(f"ln -sfn /dev/nvidia0 /proc/{forger.pid}/root/dev/nvidia0")
    assert ours.gpus == [1]
    assert verify()["ready"]


def test_a_link_into_a_dead_mount_is_skipped_and_named(node, purge):
    ct = node.container(200, privileged=True)
    cache = plant_inductor(ct, "/tmp/torchinductor_root")
    server = ct.dead_mount()
    ct.as_alice("ln -s /run/dead/x /home/alice/.triton; ln -s /run/dead/y /tmp/torchinductor_alice")
    node.kill(server, "STOP")
    answer = purge(timeout=60)
    assert "/home/alice/.triton/cache" in answer["caches"][0]["why"], answer
    assert cache.present() == []
