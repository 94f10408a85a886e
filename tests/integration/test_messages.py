"""What people are told, and how it reaches them: through the real Apprise, to a webhook and a mail server."""

import json
import re
import shlex
import socket
import subprocess
import time

import pytest
import requests
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Refusal
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output import delivery, messages, quoting
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import watchdog
from lab.containers import until
from lab.inbox import Inbox, MailServer
from lab.watchdog import then_healthy

CRASH = "python3 -c 'raise RuntimeError(\"CUDA out of memory\")'"
COMMAND = "cd /data/run_1 && python train.py --lr=1e-4 git@example.org:x 2>&1 | tee out.log"
HOSTILE = "``` @everyone @room <!channel> <@U123> <at>ann</at> <users/all> </pre><b>*bold*</b>"


@pytest.fixture
def inbox():
    with Inbox() as server:
        yield server


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


def letter(url, **event):
    message = messages.of({"kind": "gave_up", "at": 0, "run": "bert", **event}, "pve1/200", "")
    return delivery.Letter(message, delivery.parse_audience(url, None).of(None), [], [])


def next_commands(text):
    return [shlex.split(command) for command in re.findall(r"^Next: .*?(ansible-playbook .*?)\r?$", text, re.MULTILINE)]


def follow(lab, command):
    """Run a message's command in another folder than the playbook that sent it."""
    done = subprocess.run(command, **{**lab.process_options(), "cwd": "/usr"})
    assert done.returncode == 0, done.stdout
    return done.stdout


def until_unused(node, seconds):
    def is_long_enough():
        jobs = node.call("gpu_holder_info", vmid=200, stacks=False)["jobs"]
        return all((job["unused_seconds"] or 0) >= seconds for job in jobs)

    until(is_long_enough)


def age_unused_time(node, seconds):
    """Add to the times that the node has measured for each job, as if that much more time had passed."""
    until_unused(node, 1)
    for path in node.path("/run/cleanslate-gpu/looks").glob("*.json"):
        note = json.loads(path.read_text())
        note["times"]["card_idle_seconds"] += seconds
        note["times"]["unused_seconds"] += seconds
        path.write_text(json.dumps(note))


def news(node, module, **options):
    """Return the kinds of the events that one module run hands out, as it does for a playbook."""
    role = {"notifies": True, "watches": module == "gpu_run_info", **options.pop("role", {})}
    (row,) = node.call(module, vmid=200, _role=role, **options)["containers"]
    return [event["kind"] for event in row["_handover"]["events"]]


def test_a_crash_reaches_its_owner_with_its_error_and_a_command_that_works(lab, node, ct, launch, inbox, mail):
    first = ct.holder("job")
    second = ct.holder("job")
    line = f'[ "$GPU_LAUNCH_ATTEMPT" = 2 ] && exec {second.command}; {first.command}; echo $KEY 2>&1 | cat; {CRASH}'
    launch(line, first, name="bert", user="alice", env={"KEY": "correct-horse"})
    node.kill(first.pid)
    until(lambda: node.call("gpu_run_info", vmid=200)["runs"][0]["state"] == "crashed")
    users = {"alice": mail.url("alice@example.org"), "Alice": mail.url("bob@example.org")}

    play = lab.play("watchdog.yml", "-vvv", gpu_reset_notify=inbox.url, gpu_reset_notify_users=users)

    (received,) = mail.mails
    text = received.get_body().get_content()
    assert received["To"] == "alice@example.org"
    assert received["Subject"] == "pve1/200 train200: the run bert has crashed, and the watchdog has given up"
    assert text.splitlines() == inbox.messages[0]["message"].splitlines()
    assert "User: alice" in text
    assert "Why: in attempt 1, it exited with status 1" in text
    assert "| RuntimeError: CUDA out of memory" in text
    assert "echo $KEY 2>&1 | cat" in text
    assert "correct-horse" not in text
    assert "alice@example.org" not in play.output
    restart, stop = next_commands(text)
    follow(lab, restart)
    assert second.alive
    follow(lab, stop)
    assert not second.alive
    assert inbox.titles[1:] == ["the run bert was ended"]
    assert len(mail.to("alice@example.org")) == 2


def test_users_are_told_of_their_own_jobs_without_gpu_reset_notify(lab, node, ct, inbox):
    kernel = ct.holder("job", does="deadlock", gpus=[0])
    ct.sh("ln -s /usr/lib/lab/holder.py /tmp/ipykernel_launcher")
    as_alice = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", "python3", "-S"]
    ct.spawn(*as_alice, "/tmp/ipykernel_launcher", *kernel.argv[3:], env={"JPY_SESSION_NAME": "ml/First try.ipynb"})
    kernel.wait()
    ct.plant("job", does="deadlock", gpus=[1])
    until(lambda: {job["state"] for job in node.call("gpu_holder_info", vmid=200, hung_after=1)["jobs"]} == {"hung"})
    asked = {"gpu_reset_hung_after": 1, "gpu_reset_live_jobs": "end_hung"}

    play = lab.play("reset_training_node.yml", vmid=200, gpu_reset_notify_users={"alice": [inbox.url]}, **asked)

    assert play.status == 0
    assert inbox.titles == ["the notebook First try.ipynb was ended"]
    assert watchdog.told(node) == []


@pytest.mark.thorough
def test_a_refused_address_costs_the_others_three_mails_at_most(lab, node, ct, mail, inbox):
    node.call("pct_gpu_launch", vmid=200, command="exit 3")
    urls = [mail.url("ann@example.org", "gone@example.org"), inbox.url]

    outputs = [lab.play("watchdog.yml", gpu_reset_notify=urls).output for _ in range(3)]

    assert len(mail.to("ann@example.org")) == 3
    assert len(inbox.messages) == 1
    assert "gpu_reset_notify: URL 1 has failed" in outputs[0]
    assert "after 3 tries" in " ".join(outputs[2].split())
    assert watchdog.told(node) == []


def test_what_release_1_2_0_left_in_an_outbox_is_sent(lab, node, ct, inbox):
    run = {"command": "train.py", "user": "alice", "why": "it exited with status 1", "where": None, "log": "/log"}
    events = [
        {"kind": "started_again", **run, "attempt": 2, "failure": None},
        {"kind": "started_again", **run, "attempt": 3, "failure": "it died at once"},
        *({"kind": kind, **run} for kind in ("gave_up", "finished", "ended")),
        *({"kind": kind, "why": "it was so"} for kind in ("card_lost", "down")),
    ]
    waiting = [
        {**event, "id": str(at), "at": time.time(), "lease": 0, "sent_to": []} for at, event in enumerate(events)
    ]
    node.write("/run/cleanslate-gpu/outbox/200.json", json.dumps({"format": 1, "told": {}, "waiting": waiting}))

    lab.play("watchdog.yml", gpu_reset_notify=inbox.url)

    assert inbox.titles == [
        "a run was down, and was started again",
        "the retry of a run has failed",
        "a run is down, and the watchdog has given up",
        "a run has finished",
        "a job was ended",
        "a card is lost",
        "a container is DOWN",
    ]
    assert "None" not in json.dumps(inbox.messages)
    assert news(node, "gpu_run_info") == []


def test_a_job_that_idles_is_told_of_once_whichever_playbook_sees_it(node, ct):
    job = ct.plant("job", does="serve")
    until_unused(node, 1)
    assert news(node, "gpu_run_info") == []
    assert news(node, "gpu_run_info", idle_after=1) == ["idles"]
    assert news(node, "pct_gpu_reset", live_jobs="fail") == []
    assert news(node, "pct_gpu_reset", live_jobs="fail", idle_after=1) == []
    assert job.alive


@pytest.mark.thorough
def test_a_reset_warns_of_the_jobs_that_it_is_going_to_end_and_says_how_to_keep_them(lab, node, ct, inbox):
    job = ct.plant("job", does="serve", gpus=[0], script="chat.py")
    kept = ct.plant("job", does="serve", gpus=[1], script="embed.py")
    asked = {"live_jobs": "end_idle", "keep": "embed.py"}
    until_unused(node, 1)
    assert news(node, "pct_gpu_reset", **asked) == []
    age_unused_time(node, 900)
    assert news(node, "pct_gpu_reset", live_jobs="end_hung") == []

    variables = {f"gpu_reset_{name}": value for name, value in asked.items()}
    lab.play("reset_fleet.yml", vmid=200, gpu_reset_notify=inbox.url, **variables)

    (warning,) = inbox.messages
    assert inbox.titles == ["a job is unused, and will be ended"]
    assert "reset_fleet.yml ends it once that has lasted 30 min" in warning["message"]
    assert news(node, "pct_gpu_reset", **asked) == []
    item = re.search(r"gpu_reset_keep: (\S+)", warning["message"])[1]
    age_unused_time(node, 900)
    assert news(node, "pct_gpu_reset", live_jobs="end_idle", keep=["embed.py", item]) == ["idles", "idles"]
    assert job.alive
    assert news(node, "pct_gpu_reset", **asked) == ["ended"]
    assert kept.alive


def test_a_fleets_count_that_finds_nothing_to_end_does_not_hide_the_warning(node, ct):
    ct.plant("job", does="serve")
    age_unused_time(node, 900)
    assert news(node, "pct_gpu_reset", live_jobs="end_idle", role={"confirmed": []}) == ["will_be_ended"]


@pytest.mark.thorough
def test_the_watchdog_warns_by_the_runs_own_limit_and_its_advice_keeps_the_run(lab, node, ct, launch, inbox):
    job = ct.holder("job", does="logging_thread")
    launch(job.command, job, name="bert", retries=1, idle_after="10m")
    age_unused_time(node, 300)

    lab.play("watchdog.yml", gpu_reset_notify=inbox.url)

    assert inbox.titles == ["the run bert is unused, and will be ended"]
    assert "once that has lasted 10 min" in inbox.messages[0]["message"]
    assert news(node, "gpu_run_info") == []
    follow(lab, *next_commands(inbox.messages[0]["message"]))
    age_unused_time(node, 300)
    assert watchdog.one_pass(node)[0]["reason"] == "gave_up"
    assert job.alive


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("does", "retries", "keep"), [("serve", 1, None), ("logging_thread", 0, None), ("logging_thread", 1, "holder")]
)
def test_the_watchdog_threatens_no_run_that_it_would_not_end(node, ct, launch, does, retries, keep):
    job = ct.holder("job", does=does)
    launch(job.command, job, retries=retries)
    age_unused_time(node, 900)
    assert news(node, "gpu_run_info", keep=keep) == []


def test_a_run_that_has_left_its_cards_and_does_nothing_is_told_of_once(node, ct, launch):
    job = ct.holder("job", on_term="save:0")
    launch(f"{job.command}; sleep infinity", job, retries=1)
    assert news(node, "gpu_run_info") == []
    node.kill(job.pid, "TERM")
    until(lambda: not job.alive)
    assert until(lambda: news(node, "gpu_run_info", idle_after=1)) == ["lingers"]
    assert news(node, "gpu_run_info", idle_after=1) == []


@pytest.mark.thorough
def test_a_run_that_a_reset_ends_as_hung_is_told_why_and_so_is_one_of_its_jobs(node, ct, launch):
    alone = ct.holder("job", does="deadlock")
    hung = ct.holder("job", does="deadlock")
    healthy = ct.holder("job")
    launch(alone.command, alone, name="alone", gpus=0)
    launch(f"{hung.command} & {healthy.command}", hung, name="pair", gpus=1)
    healthy.wait()
    look = {"vmid": 200, "hung_after": 1}
    until(lambda: [job["state"] for job in node.call("gpu_holder_info", **look)["jobs"]].count("hung") == 2)

    (row,) = node.call("pct_gpu_reset", live_jobs="end_hung", _role={"notifies": True}, **look)["containers"]

    events = row["_handover"]["events"]
    assert [event.get("run") for event in events] == ["alone", None]
    assert all("it was hung for" in event["why"] for event in events)


@pytest.mark.thorough
def test_a_retry_has_one_message_about_the_attempt_before(lab, node, ct, launch, inbox):
    stuck = ct.holder("job", does="logging_thread")
    resumed = ct.holder("job")
    launch(then_healthy(stuck, resumed), stuck, name="bert", retries=2)
    age_unused_time(node, 1800)

    lab.play("watchdog.yml", gpu_reset_notify=inbox.url, gpu_reset_grace=1, awx_job_id=7)

    assert inbox.titles == ["the run bert was stuck, and was started again"]
    text = inbox.messages[0]["message"]
    assert "Why: in attempt 1, it has left its cards unused for 30 min" in text
    assert "Done: It now runs as attempt 2, with 1 retry left." in text
    assert 'Next: see it with the template "GPU runs"' in text


def test_a_webhook_has_longer_than_apprise_would_give_it(inbox):
    inbox.delay = 4.5
    slow = letter(inbox.url)
    assert delivery.deliver([slow]) == []
    assert slow.receipt() is None


def test_a_server_that_never_answers_holds_up_no_other_and_costs_later_messages_no_try(monkeypatch, inbox):
    monkeypatch.setattr(delivery, "_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"json://127.0.0.1:{silent.getsockname()[1]}/s3cret", inbox.url]
        letters = [letter(urls), letter(urls)]
        (warning,) = delivery.deliver(letters)
    assert "URL 1 has failed" in warning
    assert len(inbox.messages) == 2
    assert [len(sent.receipt()["tried_at"]) for sent in letters] == [2, 1]


def test_a_url_that_is_in_both_variables_gets_one_message(inbox):
    both = letter(inbox.url)
    both.destinations = delivery.parse_audience(inbox.url, {"alice": inbox.url}).of("alice")
    delivery.deliver([both])
    assert len(inbox.messages) == 1


@pytest.mark.parametrize(
    ("notify", "users", "complaint"),
    [
        ("ntfys://s3cret.example.org", None, "gpu_reset_notify: URL 1 of 1 names no topic"),
        ("mailto://127.0.0.1?from=gpu@example.org&to=s3cret", None, "names no valid address"),
        (None, {"alice": "json://127.0.0.1, nosuch://s3cret"}, "for alice: URL 2 of 2 is none that Apprise knows"),
        (None, {"ntfys://127.0.0.1/s3cret?priority": "high"}, "no user's name"),
    ],
)
def test_a_url_that_cannot_work_is_refused_and_not_shown(notify, users, complaint):
    with pytest.raises(Refusal, match=complaint) as refused:
        delivery.parse_audience(notify, users)
    assert "s3cret" not in refused.value.message


def test_a_slip_in_the_users_urls_is_not_shown_and_silences_nobody_else(lab, node, ct, inbox):
    node.call("pct_gpu_launch", vmid=200, command="exit 3", retries=1)
    play = lab.play("watchdog.yml", "-vvv", gpu_reset_notify=inbox.url, gpu_reset_notify_users=inbox.url)
    assert "hook-with-a-secret" not in play.output
    assert "Problem: gpu_reset_notify_users must be a dict" in inbox.messages[0]["message"]


@pytest.fixture
def posted(monkeypatch):
    """The bodies that Apprise would post to a chat service. No request leaves the process."""
    bodies = []

    def send(_adapter, request, **_):
        bodies.append(json.loads(request.body))
        response = requests.Response()
        response.status_code = 200
        response._content = b"ok"
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    return bodies


CHATS = {
    "slack": ("slack://T1JJ3T3L2/A1BRTD4JD/" + "a" * 24, lambda sent: sent["attachments"][0]["text"]),
    "discord": (f"discord://{'1' * 18}/{'a' * 64}", lambda sent: sent["content"]),
    "mattermost": ("mmost://127.0.0.1/" + "a" * 26, lambda sent: sent["text"]),
    "telegram": ("tgram://123456789:abcdefg_hijklmnop/123", lambda sent: sent["text"]),
}


@pytest.mark.parametrize("chat", CHATS)
def test_a_chat_gets_the_text_as_it_stands_in_one_block_that_mentions_nobody(posted, chat):
    url, text_of = CHATS[chat]
    error = [*["x" * 500] * 12, HOSTILE]
    assert delivery.deliver([letter(url, run="@here", command=COMMAND, error=error)]) == []

    (text,) = map(text_of, posted)
    title, block = re.fullmatch(r"(?s)(.*?)(?:```|<pre>|<code>)(.*)(?:```|</pre>|</code>)\s*", text).groups()
    is_escaped = chat in ("slack", "telegram")
    assert (COMMAND.replace("&", "&amp;").replace(">", "&gt;") if is_escaped else COMMAND) in block
    assert "*bold*" in block
    assert not re.search(r"```|@(everyone|here|room)|<[!@]|<at>|<users/", title + block)
    assert not (is_escaped and "<" in block)
    assert chat != "discord" or len(text) <= 2000


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from(["`", "``", "@", "here", "<", "!", "\n", "a", " ", "&"])), st.integers(100, 400))
def test_no_text_leaves_its_code_block_or_its_room(pieces, room):
    text = "".join(pieces)
    message = messages.of({"kind": "ended", "at": 0, "command": text * 9, "error": [text] * 9}, "pve1/200", "")
    quoted = quoting.body(message, quoting.for_service("Discord", "text").quote, room)
    assert len(quoted) <= room
    assert not re.search("```|@here|<[!@]", quoted.removeprefix("```\n").removesuffix("\n```"))


@pytest.mark.thorough
def test_advice_repeats_no_file_that_gives_orders_to_another_run(lab, node, ct, launch, inbox):
    crashing = ct.holder("job")
    other = ct.holder("job")
    launch(crashing.command, crashing, name="bert", gpus=0)
    launch(other.command, other, name="gpt", gpus=1)
    node.kill(crashing.pid)
    until(lambda: watchdog.one_pass(node)[0]["reason"] == "gave_up")
    orders = lab.write("stop.yml", "gpu_run: gpt\ngpu_run_state: stopped\ngpu_launch_retries: 5\n")
    audience = lab.write("people.yml", f"gpu_reset_notify: {inbox.url}\n")

    lab.play("gpu_runs.yml", "-e", f"@{orders}", "-e", f"@{audience}")

    restart, _ = next_commands(inbox.messages[0]["message"])
    assert f"@{audience}" in restart
    follow(lab, restart)
    (run,) = node.call("gpu_run_info", vmid=200, name="bert")["runs"]
    assert run["state"] == "running"
    assert run["retries_left"] == 0


def test_a_run_that_a_launch_replaces_is_not_said_to_stay_down(node, ct, launch):
    job = ct.holder("job")
    launch(job.command, job, name="bert")
    then = {"pct_gpu_launch": {"command": ct.holder("job").command, "name": "bert", "wait": 0}}
    node.call("pct_gpu_reset", vmid=200, then=then)
    assert watchdog.told(node) == ["replaced"]
