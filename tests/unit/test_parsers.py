"""Everything that reads text from outside: the right value for what is valid, and no crash on what is not."""

import contextlib
import json
import re
import shlex

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._caches import places, shapes
from ansible_collections.cleanslate.gpu.plugins.module_utils._history import evidence
from ansible_collections.cleanslate.gpu.plugins.module_utils._linux import procfs
from ansible_collections.cleanslate.gpu.plugins.module_utils._linux.mounts import Location, MountTable
from ansible_collections.cleanslate.gpu.plugins.module_utils._model import inputs, text
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Refusal
from ansible_collections.cleanslate.gpu.plugins.module_utils._proxmox import tasks
from ansible_collections.cleanslate.gpu.plugins.module_utils._proxmox.credentials import parse_credentials
from ansible_collections.cleanslate.gpu.plugins.module_utils._proxmox.guest_config import GuestConfig
from ansible_collections.cleanslate.gpu.plugins.module_utils._request.specs import parse_options
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached

CONFIG = """#dev5%3A /dev/nvidia5
dev0: path=/dev/nvidia0,gid=44
dev1: mode=0666,path=/dev/nvidia1
tags: GPU;team-a
lxc.cgroup2.devices.allow = c 195:* rwm
lxc.mount.entry: /dev/nvidia2 dev/nvidia0 none bind,optional,create=file

[pve:pending]
delete: dev0
dev3: /dev/nvidia3

[before]
dev4: /dev/nvidia4
"""


def test_a_config_ends_at_its_first_section():
    config = GuestConfig.parse(CONFIG.replace("\n", "\r\n"))
    assert sorted(config.device_lines) == ["/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia2"]
    assert sorted(config.with_pending().passed_devices) == ["/dev/nvidia1", "/dev/nvidia3"]
    assert config.tags == {"gpu", "team-a"}


@given(st.lists(st.sampled_from(CONFIG.split("\n")) | st.text() | st.from_regex(r"(dev0|lxc\.mount\.entry): .*")))
def test_no_line_of_a_snapshot_reaches_the_live_config(lines):
    config = GuestConfig.parse("\n".join([*lines, "[snapshot]", "dev9: /dev/nvidia99"]))
    assert "/dev/nvidia99" not in config.device_lines
    assert not config.hook_cards


@given(st.lists(st.integers(100, 999_999_999), min_size=1, unique=True), st.sampled_from([",", ", ", " ", ";", "\r\n"]))
def test_vmid_lists_in_every_spelling(vmids, separator):
    for spelling in (vmids, list(map(str, vmids)), separator.join(map(str, vmids)), str(vmids), f" {vmids * 2}, "):
        assert inputs.parse_vmids(spelling) == vmids


@pytest.mark.parametrize("value", ["a_b", "", 99, "200-205", "200.5", True, "all,200", "２００", {"a": 1}, "1" * 50])  # noqa: RUF001
def test_a_bad_vmid_is_refused_by_name(value):
    with pytest.raises(Refusal, match="vmid"):
        inputs.parse_vmids(value)


@must_reach("ids", "cards", "refused")
@given(st.text() | st.floats() | st.lists(st.text() | st.integers(0, 300).map(str)) | st.text("0123-, "))
def test_any_input_is_understood_or_refused(value):
    with contextlib.suppress(Refusal):
        for name in inputs.parse_gpus(value, "gpus"):
            reached("cards")
            assert re.fullmatch(r"\d+|gpu-.*", name)
    try:
        vmids = inputs.parse_vmids(value) or ()
    except Refusal:
        reached("refused")
        return
    reached("ids")
    assert all(
        100 <= vmid <= 999_999_999 if isinstance(vmid, int) else re.fullmatch("[a-z0-9.-]+", vmid) for vmid in vmids
    )


def test_limits_are_refused_by_name():
    with pytest.raises(Refusal, match="the limit is 10000"):
        inputs.parse_vmids(list(range(100, 10_101)))
    for options in ({"grace": -1.0}, {"timeout": float("nan")}, {"tolerance_mib": 1024}):
        with pytest.raises(Refusal, match=next(iter(options))):
            parse_options(options)


def test_a_moment_needs_its_zone():
    for spelling in ("2026-01-31T14:00:00Z", "2026-01-31 15:00:00 +0100", "2026-01-31 14:00 UTC", 1769868000):
        assert inputs.parse_moment(spelling, "when") == 1769868000
    for spelling in ("2026-01-31 14:00", "yesterday", "30"):
        with pytest.raises(Refusal, match="when"):
            inputs.parse_moment(spelling, "when")


@given(st.binary(max_size=15), st.integers(1, 2**22))
def test_a_process_name_cannot_forge_its_stat_line(name, ppid):
    stat = procfs.parse_stat(b"7 (%s) S %d" % (name, ppid) + b" 0" * 50)
    assert stat.state == "S"
    assert stat.ppid == ppid
    assert stat.name.encode(errors="surrogateescape") == name
    assert procfs.parse_stat(name) is None


@pytest.mark.parametrize(
    ("path", "vmid"),
    [
        ("/lxc/200/ns/a:b", 200),
        ("/lxc/2000", 2000),
        ("/lxc.monitor/200", None),
        ("/lxc/201/ns/lxc/200", 201),
        ("/user.slice/lxc/200", None),
    ],
)
def test_cgroups(path, vmid):
    assert procfs.parse_cgroup(f"9:name=systemd:/lxc/999\n0::{path}\n") == (vmid, path)
    assert procfs.parse_cgroup(f"9:name=systemd:{path}\n")[0] == vmid


@given(st.text())
def test_any_mount_table_and_cgroup_file(noise):
    table = MountTable.parse(f"1 0 0:9 /pool/a\\040b /my\\040data rw shared:1 - nfs4 s:/ rw\n#{noise}")
    assert table.locate("/my data/x") == Location("0:9", "/pool/a b/x")
    assert table.mount_of("/my data/x").remote
    assert procfs.parse_cgroup(noise)[0] is None


@given(st.text(), st.integers(0, 2**32 - 1), st.integers(0, 2**36 - 1), st.sampled_from(["root@pam", "ci@pve!gpu"]))
def test_a_task_id_is_found_after_any_log(log, pid, start, user):
    upid = f"UPID:pve-1:{pid:08X}:{start:08X}:69E8F863:vzstop:200:{user}:"
    found = tasks.find_upid(f'{log}"{upid}"\n')
    assert str(found) == upid
    assert found.pid == pid
    assert found.process_start == start
    assert found.user == user


@pytest.mark.parametrize(
    ("kinds", "ours"),
    [
        ("vzstop", True),
        ("vzstop vzstart", True),
        ("hastop vzstop hastart", True),
        ("", False),
        ("vzstop vzstart vzstop", False),
        ("vzdump vzstop vzstart vncproxy resize move_volume", True),
        ("vzstop vzdestroy", False),
    ],
)
def test_whose_stop_is_the_latest(kinds, ours):
    later = [tasks.Upid(at, 0, 0, "pve1", kind, "200", "ci@pve", "") for at, kind in enumerate(kinds.split())]
    assert tasks.only_ours_since(tasks.power_tasks(later, []), "ci@pve") is ours
    assert not tasks.only_ours_since(later, "root@pam")


def test_tasks_are_ordered_without_the_clock():
    old, stop, start = (tasks.Upid(-at, at, 0, "pve1", "vzstop", "200", "", str(at)) for at in range(3))
    assert tasks.power_tasks([start, old, stop], [old.text]) == [stop, start]


@pytest.mark.parametrize(
    "lines",
    [
        "lxc.hook.mount: /usr/share/lxc/hooks/nvidia --no-load-kmods\nlxc.environment: NVIDIA_VISIBLE_DEVICES=1",
        "lxc.hook.mount: /usr/share/lxc/hooks/nvidia\nlxc.environment.hooks: NVIDIA_VISIBLE_DEVICES=1",
        "lxc.include: gpu.conf",
    ],
)
def test_nvidias_hook_in_every_spelling(lines):
    included = "lxc.hook.mount = '/my hooks/nvidia'\nlxc.environment = NVIDIA_VISIBLE_DEVICES=1\nlxc.include = itself"
    assert GuestConfig.parse(lines).with_includes(lambda _: included).hook_cards == {"1"}


@must_reach("an entry in a cache")
@given(
    st.from_regex(r"\A(index|\.[0-9]{1,5}\.[0-9]{1,5}\.tmp|[a-z]{1,8}\.(py|so|json))\Z"), st.sampled_from(places.KINDS)
)
def test_a_name_that_is_an_entry_at_the_top_of_a_cache_is_none_in_a_users_folder(name, kind):
    if re.fullmatch(shapes.shape_of([kind], dedicated=True).files, name):
        reached("an entry in a cache")
    assert not re.fullmatch(shapes.shape_of([kind], dedicated=False).files, name)


@given(
    st.text("abcdefghijklmnopqrstuvwxyz234567", min_size=51, max_size=51), st.sampled_from([".py", ".main.so", ".cpp"])
)
def test_generated_code_is_an_entry_only_in_its_own_shard(digest, suffix):
    (shard,) = shapes.shape_of(["inductor"], dedicated=False).below(digest[:2])
    assert re.fullmatch(shard.files, f"{digest[:2]}c{digest}{suffix}")
    other = "zz" if digest[:2] != "zz" else "aa"
    assert not any(
        re.fullmatch(shard.files, name) for name in (f"{other}c{digest}{suffix}", f"{digest[:2]}c{digest}.pt2")
    )


@pytest.mark.parametrize(("value", "path"), [("", "/work"), ("c/../d", "/work/d"), ("~/c", "/work/~/c"), ("/c", "/c")])
def test_odd_values_of_the_cache_variable(value, path):
    assert places.CachePlace("inductor", path, True) in places.of_environment(
        {"TORCHINDUCTOR_CACHE_DIR": value}, "/work"
    )


@pytest.mark.parametrize(
    "argv",
    [
        ["t", "--api-key", "hunter2"],
        ["t", "--hf_token=two words hunter2"],
        ["t", "--password", "two words hunter2"],
        ["env", "WANDB_API_KEY=hunter2", "t"],
        ["bash", "-c", "HF_TOKEN='a hunter2' python t.py --db-pass hunter2"],
        ["t", "postgres://me:hunter2@db/x"],
        ["curl", "-H", "Authorization: Bearer hunter2"],
        ["t", '--config={"secret": "hunter2"}'],
        ["t", "hf_hunter2hunter2hunter2"],
        ["t", "--data=https://bucket.example/a?X-Amz-Expires=60&X-Amz-Signature=hunter2"],
        ["t", "https://store.example/a?sv=1&sig=hunter2&se=2"],
    ],
)
def test_secrets_are_masked(argv):
    assert "hunter2" not in text.masked_command(argv)


SECRET_NAMES = ["secretKey", "apiKey", "API_KEY", "hf-token", "accessToken", "db.password", "AWS_SECRET_ACCESS_KEY"]
CARRIERS = [
    lambda name, secret: [f"--{name}={secret}"],
    lambda name, secret: [f"--{name}", secret],
    lambda name, secret: ["sh", "-c", shlex.join(["t.py", f"--{name}", secret])],
    lambda name, secret: ["--config", json.dumps({"lr": 1, name: secret})],
    lambda name, secret: ["--config", json.dumps(json.dumps({name: secret, "lr": 1}))],
    lambda name, secret: ["sh", "-c", f"t.py --config {json.dumps(json.dumps({name: secret}))}"],
    lambda name, secret: ["-H", f"X-{name}: {secret}"],
    lambda _, secret: ["-H", f"Authorization: Token {secret}"],
    lambda _, secret: ["sh", "-c", f"curl -H 'Authorization: Token {secret.replace(' ', '')}' x"],
]


@given(st.sampled_from(CARRIERS), st.sampled_from(SECRET_NAMES), st.from_regex(r"\AQ[QZ7+/= -]{4,30}Q\Z"))
def test_no_part_of_a_secret_is_left_however_it_is_passed(carrier, name, secret):
    assert not set("QZ7") & set(text.masked_command(["t.py", *carrier(name, secret)]).replace(name, ""))


def test_ordinary_options_are_not_masked():
    command = "t.py --tokenizer gpt2 --max-tokens=512 --monkey 1 --use-auth --lr 3e-4"
    argv = f"{command} TOKENIZERS_PARALLELISM=1 --maxTokens 5 --user 1000:1000".split()
    assert text.masked_command(argv) == " ".join(argv)


@given(st.text(st.characters()))
def test_any_text_becomes_printable(value):
    assert text.printable(value).isprintable()


def test_recent_xid_lines():
    records = [
        f"4,{n},{n * 10**10},-;NVRM: Xid (PCI:0000:05:00): 79, GPU has fallen off\n SUBSYSTEM=pci\n" for n in (1, 10)
    ]
    assert evidence.xid_lines([*records, "4,x;Xid"], 100_060) == [
        "60 s ago: NVRM: Xid (PCI:0000:05:00): 79, GPU has fallen off"
    ]


@pytest.mark.parametrize(
    ("host", "address"),
    [("pve1", ("pve1", 8006)), ("https://pve1:443/", ("pve1", 443)), ("fd00::1", ("[fd00::1]", 8006))],
)
def test_credentials_as_people_paste_them(host, address):
    parsed = parse_credentials({"api_host": host, "api_token_id": "ci@pve!gpu", "api_token_secret": "s3\n"})
    assert parsed.host == address[0]
    assert parsed.port == address[1]
    assert parsed.identity == "ci@pve!gpu"
    assert parsed.secret == "s3"
    assert "s3" not in repr(parsed)


@pytest.mark.parametrize(
    "options",
    [
        {"api_host": "pve1"},
        {"api_user": "ci@pve", "api_password": "hunter2"},
        {"api_host": "pve1", "api_token_secret": "hunter2"},
        {"api_host": "pve1", "api_user": "ci", "api_password": "hunter2"},
        {"api_host": "http://pve1", "api_password": "hunter2"},
        {"api_host": "pve1", "api_token_id": "gpu", "api_token_secret": "hunter2\nx"},
    ],
)
def test_broken_credentials_are_refused_without_being_shown(options):
    with pytest.raises(Refusal) as refused:
        parse_credentials(options)
    assert "hunter2" not in repr(refused.value)
