"""What a login gives a run."""

from ansible_collections.cleanslate.gpu.plugins.module_utils._runs import login


def test_limits_as_pam_reads_them():
    text = "alice soft nofile 8000\r\n* - nofile 2000 # all\n@ml hard memlock unlimited\nbob - nproc 1\n* soft as x\n"
    wanted = login.configured_limits(text, "alice", 1000, ["ml"], on_debian=True)
    assert wanted == {"nofile": ("8000", "2000"), "memlock": ("", "unlimited")}
    assert login.configured_limits(text, "root", 0, [], on_debian=True) == {}
    assert login.configured_limits(text, "root", 0, [], on_debian=False) == {"nofile": ("2000", "2000")}
    of_init = {"nofile": ("1024", "4096"), "memlock": ("64", "128")}
    assert login.prlimit_options(wanted, of_init, may_raise=False) == ["--nofile=2000:2000", "--memlock=64:128"]
