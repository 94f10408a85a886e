"""Every cache that can poison the next run, and never a user's file."""

import pytest
from lab import caches
from lab.caches import ELF, INDUCTOR, TRITON, H, plant_inductor, plant_tree

DEFAULT = "/tmp/torchinductor_root"
ALL_KINDS = ["inductor", "triton", "extensions", "vllm", "cuda"]
PROJECT_FILES = {
    "train.py": b"code",
    f"cache/{'ab' * 32}": b"a download",
    "db/users.sqlite": b"rows",
    f"db/cab{H}.py": b"in the wrong shard",
    "triton/kernels.py": b"code",
    "locks/poetry.lock": b"pins",
    f"{'9' * 32}/metrics.json": b"{}",
    "build/build.ninja": b"rule cc",
    "build/main.cpp": b"code",
    "build/main.o": ELF,
    "0/1/abcdef": b"data",
    "index": b"data",
    "0123456789/rank_0_0/optimizer.distcp": b"a checkpoint",
    f"cab{H}/cab{H}.wrapper.pt2": b"the only copy",
    f"{'B2' * 26}/notes.txt": b"mine",
    f"{'B2' * 26}/k.ptx": b"stays with it",
    "ab/\n\udcff $(id)": b"any bytes",
}


def extension(name, **more):
    files = {"build.ninja": f"cflags = -DTORCH_EXTENSION_NAME={name} -O2".encode(), "main.o": ELF, f"{name}.so": ELF}
    return {f"{name}/{file}": content for file, content in {**files, **more}.items()}


def states(answer):
    return {cache["path"]: cache["state"] for cache in answer["caches"]}


@pytest.mark.parametrize("privileged", [False, True])
def test_every_users_caches_go_and_check_mode_has_the_same_figures(node, purge, privileged):
    ct = node.container(200, privileged=privileged)
    trees = [
        plant_inductor(ct, DEFAULT),
        plant_inductor(ct, "/var/tmp/torchinductor_uid_54321", uid=54321),
        plant_tree(ct, "/home/alice/.triton/cache", TRITON, uid=1000),
    ]
    on_request = plant_tree(ct, "/root/.cache/torch_extensions/py311_cpu", extension("fused"))
    figures = sorted((tree.root, len(tree.files), tree.bytes) for tree in trees)

    for check in (True, False):
        assert all(tree.present() == tree.files for tree in trees)
        answer = purge(check=check)
        assert answer["changed"]
        assert [(cache["path"], cache["entries"], cache["bytes"]) for cache in answer["caches"]] == figures

    assert [list(ct.path(tree.root).iterdir()) for tree in trees] == [[]] * 3
    assert on_request.present() == on_request.files
    assert not purge()["changed"]


def test_the_other_kinds_go_on_request_and_their_neighbours_stay(ct, purge):
    compiled = "torch_compile_cache/0123456789/rank_0_0"
    gone = [
        plant_tree(ct, "/root/.cache/torch_extensions/py311_cpu", extension("fused")),
        plant_tree(ct, "/root/.nv/ComputeCache", {"index": b"i", "3/a/1f2e3d4c": b"jit"}),
        plant_tree(ct, "/root/.cache/vllm", {f"{compiled}/vllm_compile_cache.py": b"x"}),
        plant_tree(
            ct, "/models", {f"{compiled}/backbone/vllm_compile_cache.py": b"x", f"{compiled}/inductor_cache/a/b": b"x"}
        ),
    ]
    kept = [
        plant_tree(ct, "/models", {"llama/model.safetensors": b"w", "torch_compile_cache/notes.md": b"n"}),
        plant_tree(
            ct, "/root", {".cache/torch/hub/w.pt": b"w", ".triton/override/k.ptx": b"k", ".cache/vllm/plugin/m": b"m"}
        ),
    ]
    assert purge(kinds=ALL_KINDS, paths=["/models"])["changed"]
    assert [tree.present() for tree in gone] == [[]] * 4
    assert all(tree.present() == tree.files for tree in kept)
    assert not ct.path("/models/torch_compile_cache/0123456789").exists()


def test_in_a_project_folder_only_real_entries_go(ct, purge):
    own = plant_tree(ct, "/workspace", PROJECT_FILES)
    entries = plant_inductor(ct, "/workspace")
    ct.run(
        "python3", "-c", "import os\nos.chdir('/workspace/ab')\nfor _ in range(3000): os.mkdir('ab'); os.chdir('ab')"
    )
    before = ct.sh("find / -xdev -type f | wc -l")
    answer = purge(paths=["/workspace", "/", "/nowhere"], kinds=ALL_KINDS)
    assert entries.present() == [], answer
    assert own.present() == own.files
    assert int(before) - int(ct.sh("find / -xdev -type f | wc -l")) == len(entries.files)
    left = {entry["path"]: entry["why"] for entry in answer["caches"][-1]["left"]}
    assert left[f"cab{H}"] == "AOTInductor output"
    assert left["train.py"] == "not a cache entry"
    assert "/nowhere is not a directory" in answer.warnings
    assert purge(paths=["workspace"])["reason"] == "bad_input"


def test_no_link_is_followed_and_no_mount_is_crossed(node, purge):
    ct = node.container(200, privileged=True)
    outside = [plant_inductor(node, "/root/elsewhere"), plant_inductor(ct, "/root/elsewhere")]
    ct.sh(
        f"mkdir -p {DEFAULT}/fxgraph {DEFAULT}/cd; cd {DEFAULT}; ln -s /root/elsewhere/ab /root/elsewhere/triton .;"
        f"ln -s /root/elsewhere/{caches.BEST_CONFIG} cd/; mount --bind /root/elsewhere/fxgraph fxgraph;"
        "ln -s /root/elsewhere /tmp/torchinductor_mallory"
    )
    plant_tree(ct, DEFAULT + "/locks", {f"cab{H}.lock": b""})
    linked, real = purge()["caches"]
    assert all(tree.present() == tree.files for tree in outside)
    assert linked["state"] == "skipped"
    assert real["entries"] == 1
    assert sorted(entry["why"] for entry in real["left"]) == ["a link"] * 3 + ["another mount"]


def test_entries_that_turn_into_links_during_the_walk_cause_no_stray_deletion(ct, purge):
    shard = {f"cab{'q' * 46}{a}{b}{c}.py": b"x" for a in "abcdefgh" for b in "abcdefgh" for c in "abcdefgh"}
    victim = plant_tree(ct, "/root/ab", shard)
    plant_inductor(ct, DEFAULT)
    ct.write(
        "/root/swap.py",
        f"import ctypes, os\nos.symlink('/root/ab', '/tmp/link')\n"
        f"while True: ctypes.CDLL(None).renameat2(-100, b'/tmp/link', -100, b'{DEFAULT}/ab', 2)",
    )
    ct.spawn("python3", "/root/swap.py")
    assert not any(purge()["failed"] for _ in range(4))
    assert victim.present() == victim.files


@pytest.mark.parametrize(
    ("user", "why"),
    [
        ({"maps": f"{DEFAULT}/{caches.KERNEL}", "uid": 1000}, "has files open in it"),
        ({"opens": f"{DEFAULT}/locks/cab{H}.lock", "uid": 1000}, "has files open in it"),
        ({"torch": 1}, "runs torch as the cache's owner"),
        ({"torch": 1, "uid": 1000, "env": {"TORCHINDUCTOR_CACHE_DIR": DEFAULT}}, "runs torch with this cache"),
    ],
)
def test_a_cache_in_use_is_skipped_whole(ct, purge, user, why):
    used = plant_inductor(ct, DEFAULT)
    idle = plant_inductor(ct, "/tmp/torchinductor_bob", uid=1001)
    process = ct.plant("bystander", **user)
    answer = purge()
    assert answer["caches"][1]["why"] == f"python3 (pid {process.pid}) {why}", answer
    assert used.present() == used.files
    assert idle.present() == []


def test_a_torch_process_with_a_blank_environment_may_use_any_cache(ct, purge):
    cache = plant_inductor(ct, "/tmp/torchinductor_bob", uid=1001)
    process = ct.holder("bystander", torch=1)
    ct.spawn("env", "-i", *process.argv)
    process.wait()
    assert states(purge()) == {cache.root: "skipped"}


def test_a_user_in_another_container_counts_only_where_it_shares_the_mount(node, purge):
    node.sh("mkdir -m 777 /run/shared")
    ct = node.container(200, mp0="/run/shared,mp=/scratch")
    other = node.container(201, mp0="/run/shared,mp=/mnt/x")
    shared = plant_inductor(ct, "/scratch/cache")
    private = plant_inductor(ct, DEFAULT)
    job = other.plant("job", torch=1)
    answer = purge(paths=["/scratch/cache"])
    assert f"(pid {job.pid}) of container 201" in answer["caches"][0]["why"], answer
    assert shared.present() == shared.files
    assert private.present() == []


def test_a_write_in_progress_skips_the_cache_only_while_its_writer_lives(node, ct, purge):
    cache = plant_inductor(ct, DEFAULT)
    writer = ct.plant("bystander")
    inner_pid = node.path(f"/proc/{writer.pid}/status").read_text().split("NSpid:")[1].split()[1]
    ct.write(f"{DEFAULT}/ab/.{inner_pid}.140001.tmp", "half")
    assert "is writing to it" in purge()["caches"][0]["why"]
    assert cache.present() == cache.files
    node.kill(writer.pid)
    assert purge()["entries"] == len(cache.files) + 1


def test_a_network_mount_is_skipped_and_a_dead_one_hangs_nothing(node, purge):
    ct = node.container(200, privileged=True)
    cache = plant_inductor(ct, DEFAULT)
    server = ct.dead_mount("/home/alice")
    assert "network file system" in purge(paths=["/home/alice"], check=True)["caches"][0]["why"]
    node.kill(server, "STOP")
    assert states(purge()) == {"/home/alice": "skipped", DEFAULT: "purged"}
    assert cache.present() == []


def test_if_corrupt_purges_just_the_broken_caches(ct, purge):
    damage = {
        "empty": {caches.KERNEL: b""},
        "zeros": {caches.KERNEL: b"\0" * 4096},
        "cut": {caches.KERNEL: ELF[:100]},
        "config": {caches.BEST_CONFIG: b""},
        "trailing": {caches.BEST_CONFIG: b"{}}"},
        "pickle": {caches.GRAPH: caches.PICKLE[:30]},
        "header": {caches.HEADER: b""},
        "binary": {f"triton/0/{'B2' * 26}/{name}": b"{}" for name in ("__grp__k.json", "k.json")},
        "old_draft": {
            f"triton/0/{'B2' * 26}/{name}": b"{}"
            for name in ("__grp__k.json", "k.json", "k.llir.tmp.pid_99999_0c2f5d1e-7b1a-4f7e-9d38-5a1c2b3d4e5f")
        },
    }
    broken = [plant_tree(ct, f"/tmp/torchinductor_{name}", {**INDUCTOR, **files}) for name, files in damage.items()]
    healthy = plant_inductor(ct, "/root/custom")
    answer = purge(purge="if_corrupt", paths=["/root/custom"])
    assert [tree.root for tree in broken if tree.present()] == [], answer
    assert healthy.present() == healthy.files
    assert [len(cache["corrupt"]) for cache in answer["caches"]] == [0] + [1] * len(damage)


def test_a_killed_extension_build_goes_unless_its_user_runs_torch(node, ct, purge):
    root = "/home/alice/.cache/torch_extensions/py311_cpu"
    killed, whole = (plant_tree(ct, root, files, uid=1000) for files in (extension("a", lock=b""), extension("b")))
    ct.sh("chown -R 1000 /home/alice")
    waiter = ct.plant("bystander", torch=1, uid=1000)
    assert not purge(purge="if_corrupt", kinds=["extensions"])["changed"]
    node.kill(waiter.pid)
    assert purge(purge="if_corrupt", kinds=["extensions"])["changed"]
    assert not ct.path(f"{root}/a").exists()
    assert killed.present() == []
    assert whole.present() == whole.files


def test_shm_debris_goes_only_if_exact_unheld_and_old(ct, purge):
    kept = ["nccl-Zz9Yy8", "sem.mp-abcd1234", "nccl-results.csv", "torch_model.pt", "psm_0123abcd"]
    ct.sh(f"cd /dev/shm; for f in nccl-a1B2c3 {' '.join(kept)}; do echo x >$f; touch -d '1 hour ago' $f; done")
    ct.sh("cd /dev/shm; ln sem.mp-abcd1234 sem.other; touch torch_1_2_3")
    ct.plant("bystander", maps="/dev/shm/nccl-Zz9Yy8")
    ct.plant("bystander", maps="/dev/shm/sem.other")
    ct.sh("rm /dev/shm/sem.other")
    assert not purge()["changed"]
    assert purge(shm_debris=True)["entries"] == 1
    assert sorted(ct.sh("ls /dev/shm").split()) == sorted([*kept, "torch_1_2_3"])


def test_without_a_vmid_it_purges_its_own_machine(node, ct):
    own = plant_inductor(node, DEFAULT)
    guests = plant_inductor(ct, DEFAULT)
    assert node.call("torchinductor_cache_purge")["entries"] == len(own.files)
    assert own.present() == []
    assert guests.present() == guests.files


def test_the_playbook_purges_where_the_ended_job_pointed_and_shows_a_skipped_cache(lab, ct):
    pointed = [plant_inductor(ct, "/root/{{ 7 * 7 }}"), plant_inductor(ct, "/root/scratch/torchinductor_x")]
    ct.plant("zombie", torch=1, env={"TORCHINDUCTOR_CACHE_DIR": "/root/{{ 7 * 7 }}", "TMPDIR": "/root/scratch"})
    plant_inductor(ct, "/tmp/torchinductor_alice", uid=1000)
    ct.plant("bystander", torch=1, uid=1000)
    play = lab.play("reset_training_node.yml", vmid=200)
    assert play.status == 0, play
    assert [tree.present() for tree in pointed] == [[], []]
    assert "/tmp/torchinductor_alice: skipped; python3 (pid" in play.output


def test_whatever_kinds_are_purged_a_dead_builds_lock_goes_and_other_damage_is_named(ct, purge):
    dead = plant_tree(ct, "/root/.cache/torch_extensions/py311_cpu", extension("a", lock=b""))
    flash = plant_tree(ct, "/root/.cache/flashinfer/90/cached_ops", extension("decode", lock=b""))
    broken = plant_tree(ct, "/root/.cache/torch_extensions/py312_cpu", extension("b", **{"b.so": b""}))
    answer = purge(purge="if_corrupt")
    assert set(dead.files) - set(dead.present()) == {"a/lock"}
    assert set(flash.files) - set(flash.present()) == {"decode/lock"}
    assert broken.present() == broken.files
    assert "b/b.so is empty; add extensions to the kinds" in answer.warnings
    assert not purge(purge="if_corrupt")["changed"]


@pytest.mark.parametrize(("mode", "stays"), [("644", True), ("755", False)])
def test_the_lock_that_newer_releases_leave_after_a_finished_build_is_no_damage(ct, purge, mode, stays):
    build = plant_tree(ct, "/root/.cache/torch_extensions/py311_cpu", extension("a", lock=b"", **{".ninja_log": b"x"}))
    ct.sh(f"chmod {mode} {build.root}/a/lock")
    purge()
    assert ("a/lock" in build.present()) is stays


def test_a_cache_in_use_has_its_broken_entries_named_but_not_those_in_the_making(ct, purge):
    plant_tree(ct, DEFAULT, {**INDUCTOR, caches.KERNEL: b"", caches.HEADER: b""})
    ct.plant("bystander", opens=f"{DEFAULT}/{caches.HEADER}")
    answer = purge()
    assert answer["caches"][0]["state"] == "skipped"
    assert answer["caches"][0]["corrupt"] == [f"{caches.KERNEL} is empty"]
    assert caches.KERNEL in answer.warnings


def test_flashinfers_builds_go_and_its_downloads_stay(ct, purge):
    top = "/root/.cache/flashinfer"
    gone = [plant_tree(ct, f"{top}/{level}/cached_ops", extension("decode")) for level in ("90", "0.6.1/90a_100a")]
    gone.append(plant_tree(ct, f"{top}/90/generated", {"decode/kernel.cu": b"x"}))
    kept = plant_tree(ct, top, {"cubins/ab/fmha.cubin": ELF, "90/flashinfer_jit.log": b"x"})
    purge(kinds=["flashinfer"], paths=[top])
    assert [tree.present() for tree in gone] == [[]] * 3
    assert kept.present() == kept.files


def test_vllms_cache_dir_is_found_in_the_ended_jobs_command(lab, ct):
    gone = plant_tree(ct, "/srv/compiled", {"rank_0_0/backbone/vllm_compile_cache.py": b"x"})
    kept = plant_tree(ct, "/srv/compiled", {"rank_1_0/optimizer.distcp": b"a checkpoint"})
    job = ct.holder("job")
    ct.spawn(*job.argv, "--compilation-config", '{"level": 3, "cache_dir": "/srv/compiled"}')
    job.wait()
    play = lab.play("reset_training_node.yml", vmid=200, gpu_reset_purge_kinds="vllm")
    assert gone.present() == [], play
    assert kept.present() == kept.files


def test_shm_debris_stays_while_its_creator_lives(ct, purge):
    names = ["torch_1_77_0", "cuda.shm.0.1.2", "torch_9999_77_0"]
    ct.sh(f"cd /dev/shm; touch -d '1 hour ago' {' '.join(names)}")
    purge(shm_debris=True)
    assert sorted(ct.sh("ls /dev/shm").split()) == sorted(names[:2])
