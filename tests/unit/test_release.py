"""What may bring a job back, on plain values: its scripts, its ancestors and its managers."""

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.policy import Policy
from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.recipients import recipients
from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.scripts import AfterJob, after_job
from ansible_collections.cleanslate.gpu.plugins.module_utils._linux.children import CommandResult
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.processes import Process
from ansible_collections.cleanslate.gpu.plugins.module_utils._release import ancestry
from ansible_collections.cleanslate.gpu.plugins.module_utils._release.ancestry import Ancestry, Behaviour, Move
from ansible_collections.cleanslate.gpu.plugins.module_utils._release.managers import mps, pm2, supervisord
from ansible_collections.cleanslate.gpu.plugins.module_utils._release.managers.base import (
    CannotAsk,
    Console,
    ManagedProgram,
    NotStopped,
)
from ansible_collections.cleanslate.gpu.plugins.module_utils._saves import saves
from ansible_collections.cleanslate.gpu.plugins.module_utils._saves.saves import Content, OpenFile
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached
from values import cuda, observe

TRAIN = ("python", "train.py", "--lr", "1")
RUN = " ".join(TRAIN)


@pytest.mark.parametrize(
    ("script", "after"),
    [
        ("for lr in 1 2; do python train.py --lr $lr; done", AfterJob.LOOP),
        (f"while :\r\ndo\r\n  {RUN}\r\ndone\r\n", AfterJob.LOOP),
        (f"{RUN}\npython train.py --lr 2", AfterJob.AGAIN),
        (f"# while true\n{RUN}\nupload results", AfterJob.ONCE),
        (f"python - <<'EOF'\nfor x in y:\n  pass\nEOF\n{RUN}\nupload; for f in *; do rm $f; done", AfterJob.STAYS),
        (f"psql <<-SQL\n\tselect 1;\n\tSQL\n{RUN}\nupload", AfterJob.ONCE),
        (f'echo "a\nwhile true; do"\n{RUN}\necho "done"', AfterJob.ONCE),
        (f"{RUN}; sleep infinity", AfterJob.STAYS),
        ("echo 'python train.py'", AfterJob.UNKNOWN),
    ],
)
def test_what_a_script_does_after_its_job(script, after):
    assert after_job(script, TRAIN) is after


@given(
    st.lists(st.sampled_from(["for x in 1; do", "while true", "done", "select a", RUN, "(", "`"])).map("\n".join),
    st.sampled_from(["cat <<END\n{}\nEND", "echo '{}'", 'X="{}"']),
)
def test_text_that_is_data_never_changes_the_answer(text, form):
    data = form.format(text)
    assert after_job(f"{data}\n{RUN}\n{data}\nupload", TRAIN) is AfterJob.ONCE


def shell(script, **traits):
    return Process(15, ppid=10, container=200, name="bash", argv=("bash", "run.sh"), script=script, **traits)


def move_of(parent, *new, seconds=60, **behaviour):
    before = observe([parent, cuda(20, ppid=15, argv=TRAIN)], listed=[20])
    known = Ancestry.of(before, recipients(before, Policy()))
    now = observe([parent, *new], mib=0)
    (free,) = known.parents_free_to_relaunch(now)
    return known.move(free, now, Behaviour(seconds, **behaviour), grace=30)


def child(*argv, **traits):
    return Process(30, ppid=15, container=200, start=5, name=argv[0], argv=argv, **traits)


SERVER = Process(
    15, ppid=10, container=200, name="python3", argv=("python3", "app.py"), ports=frozenset({"socket:[1]"})
)


@pytest.mark.parametrize(
    ("parent", "new", "move"),
    [
        (shell(f"while :; do {RUN}; done"), [child("sleep", "5")], Move.END),
        (shell(f"{RUN}; upload"), [child("upload")], Move.LEAVE),
        (shell(""), [child(*TRAIN)], Move.END),
        (shell(""), [child("sleep", "600")], Move.END),
        (SERVER, [child(*TRAIN)], Move.RESPAWNING),
        (SERVER, [child(*TRAIN, forked=True)], Move.LEAVE),
        (SERVER, [], Move.LEAVE),
    ],
)
def test_what_becomes_of_a_parent_that_outlives_its_job(parent, new, move):
    assert move_of(parent, *new) is move


def test_an_unknown_daemon_is_watched_for_its_restart_delay_and_a_person_only_for_a_moment():
    assert move_of(SERVER, seconds=ancestry.DAEMON_SECONDS - 1) is Move.WAIT
    assert move_of(shell(""), seconds=1, reads_terminal=True) is Move.LEAVE


words = st.sampled_from(["0", "1", "2", "all", "api", "x.json"])


@must_reach("by id", "by name", "by neither")
@given(st.lists(st.tuples(words, words | st.just("default")), min_size=1, max_size=3), st.data())
def test_the_word_for_a_pm2_app_never_means_another(names, data):
    apps = [pm2.App(str(at), name, namespace) for at, (name, namespace) in enumerate(names)]
    app = data.draw(st.sampled_from(apps))
    try:
        word = pm2.word_for(app, apps)
    except CannotAsk:
        reached("by neither")
        return
    reached("by id" if word == app.id else "by name")
    assert word != "all"
    assert all(other.name != word for other in apps if other is not app)
    assert word == app.name or all(other.namespace != word for other in apps if other is not app)


@pytest.mark.parametrize(
    ("command", "first"),
    [
        *((f"supervisord {option}", "/x.conf") for option in ("-c /x.conf", "-nc/x.conf", "--config=/x.conf")),
        ("supervisord --configuration /x.conf --childlogdir /log", "/x.conf"),
        ("/opt/conda/bin/python /opt/conda/bin/supervisord -n", "/opt/conda/etc/supervisord.conf"),
        ("python -m supervisor.supervisord", "supervisord.conf"),
    ],
)
def test_where_supervisord_finds_its_config(command, first):
    assert supervisord.config_names(command.split())[0] == first


class Scripted(Console):
    def __init__(self, ran):
        self.ran = ran
        self.fed = []

    def run(self, *argv, feed=b""):
        self.fed.append(feed)
        return self.ran

    def spelled(self, *argv):
        return " ".join(argv)


@pytest.mark.parametrize("pattern", [None, "not running"])
@pytest.mark.parametrize(
    "ran",
    [CommandResult(None, ""), CommandResult(None, "not running"), CommandResult(1, ""), CommandResult(1, "denied")],
)
def test_a_stop_that_times_out_or_fails_is_no_stop(ran, pattern):
    with pytest.raises(NotStopped):
        Scripted(ran).tell("stop", already_stopped_pattern=pattern)


def test_mps_is_asked_to_end_one_server_and_never_to_quit():
    console = Scripted(CommandResult(0, ""))
    mps.stop(ManagedProgram("MPS", "the server", Process(20), console, ["control"], "7", ""), lambda: None)
    assert console.fed == [b"shutdown_server 7\n"]


FILE = OpenFile(5, "/work/output", 10, 10, 0)


@pytest.mark.parametrize(
    ("file", "tail", "content"),
    [
        (FILE._replace(path="/work/last.ckpt"), b"text\n", Content.CHECKPOINT),
        (FILE._replace(path="/work/events.out.tfevents.1"), b"\0", Content.LOG),
        (FILE._replace(appends=True), b"\0", Content.LOG),
        (FILE._replace(descriptor=1), b"step 1\n", Content.LOG),
        (FILE._replace(descriptor=1), b"\0\1", Content.CHECKPOINT),
        (FILE, b"a,b\n", Content.TEXT),
    ],
)
def test_a_log_is_told_from_a_checkpoint(file, tail, content):
    assert (saves.by_name(file) or saves.by_tail(file, tail)) is content
