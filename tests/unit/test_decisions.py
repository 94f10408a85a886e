"""The pure core, on plain values."""

from dataclasses import replace

import pytest
from ansible_collections.cleanslate.gpu.plugins.module_utils._gate.choice import closest, shortage
from ansible_collections.cleanslate.gpu.plugins.module_utils._gate.memory_verdict import verdict_on_memory
from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.keeping import Keeping
from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.policy import Policy, spared
from ansible_collections.cleanslate.gpu.plugins.module_utils._jobs.recipients import recipients
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.cards import Card
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.errors import Reason
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.jobs import Condition, Findings, State
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.processes import Process
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.programs import Service, service_of
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.selectors import parse_selectors
from ansible_collections.cleanslate.gpu.plugins.module_utils._reset.decide import Attempts, Step, next_step
from hypothesis import given, settings
from hypothesis import strategies as st
from reach import must_reach, reached
from values import CARD, RESET, cuda, observe


# The rows of the table that was measured on a real card, and their combinations.
@pytest.mark.parametrize(
    ("processes", "listed", "kinds"),
    [
        ([cuda(20, mapped=frozenset())], [], ["monitor"]),
        ([cuda(20)], [], ["job"]),
        ([cuda(20, forked=True, cuda_thread=True)], [], ["job"]),
        ([cuda(20, forked=True)], [19], ["orphan"]),
        ([cuda(20, forked=True, opened=frozenset())], [], ["orphan"]),
        ([cuda(20, leader_dead=True), cuda(21, ppid=20, forked=True)], [20], ["zombie", "orphan"]),
        ([cuda(20), cuda(21, ppid=20, forked=True), cuda(22, ppid=21, forked=True)], [20], ["job", "worker", "worker"]),
        ([cuda(20), cuda(21, forked=True, argv=("20",))], [20], ["job", "worker"]),
        ([cuda(20), cuda(21, forked=True, argv=("20",))], [19, 20], ["job", "orphan"]),
        ([cuda(20), cuda(21, ppid=20)], [21], ["launcher", "job"]),
        ([cuda(20), cuda(21, ppid=20)], [20, 21], ["job", "job"]),
        ([cuda(20, maps_uvm=True), cuda(21, ppid=20, maps_uvm=True)], [], ["job", "job"]),
        ([cuda(20, dying=True, opened=frozenset(), mapped=frozenset())], [20], ["exiting"]),
        ([cuda(20, name="nvidia-persiste")], [], ["monitor"]),
        ([cuda(20, name="dcgm-exporter")], [], ["monitor"]),
        ([cuda(20, name="nvidia-persiste")], [20], ["job"]),
        ([Process(20, container=200)], [20], []),
    ],
)
def test_kinds(processes, listed, kinds):
    assert [user.kind.value for user in observe(processes, listed=listed).all_holders] == kinds


def test_a_context_that_nvml_lists_is_no_idle_floor():
    assert verdict_on_memory(observe([], mib=3), 4) is None
    assert verdict_on_memory(observe([], mib=3, listed=[19]), 4).reason is Reason.DIRTY


@given(st.integers(5, 256))
def test_no_restart_for_less_than_a_context(mib):
    refusal = next_step(observe([], mib=mib), Policy(), Attempts())
    assert f"`gpu_reset_tolerance_mib: {mib}` in the inventory" in refusal.plain_advice


def in_states(*states, kept=(), on_cards=True):
    """A job in each state; for None, a zombie."""
    pids = range(20, 20 + len(states))
    seen = observe([cuda(pid, leader_dead=state is None, name="job") for pid, state in zip(pids, states)], listed=pids)
    jobs = (
        replace(
            job, named=at in kept, findings=Findings(state and Condition(State(state), 700, ""), has_kernel=on_cards)
        )
        for at, (job, state) in enumerate(zip(sorted(seen.jobs, key=lambda job: job.head.pid), states))
    )
    return replace(seen, jobs=tuple(jobs))


ONLY_THE_DEAD = f"end what is hung or left over, and no healthy job, with {RESET} -e gpu_reset_live_jobs=end_hung"


@pytest.mark.parametrize(
    ("states", "kept", "advice"),
    [
        (["hung", None], (), f"end it with {RESET}"),
        (["working"], (), f"let it finish, or end it with {RESET}"),
        (["working", "stalled"], (), f"a later look can tell whether it uses its cards; or end it with {RESET}"),
        (["working", "hung"], (), ONLY_THE_DEAD),
        (["idle", None], [0], ONLY_THE_DEAD),
        (["hung", None], [0], f"{ONLY_THE_DEAD}; that ends job (pid 20) too, unless gpu_reset_keep names it"),
        (["idle", "stalled"], [0], f"end it with {RESET}; that ends job (pid 20) too, unless gpu_reset_keep names it"),
    ],
)
def test_advice_ends_no_other_job_unsaid(states, kept, advice):
    assert verdict_on_memory(in_states(*states, kept=kept), 4).plain_advice == advice


def test_a_job_that_may_only_spin_on_the_cpu_is_not_said_to_finish():
    assert verdict_on_memory(in_states("working", on_cards=False), 4).plain_advice.startswith("a later look can tell")


def test_a_gate_is_not_told_to_wait_for_a_hung_job():
    assert shortage(in_states("working", "hung"), 4, None, 1).plain_advice == ONLY_THE_DEAD


def test_advice_to_share_a_card_names_every_neighbour_and_drops_none_that_is_kept():
    seen = observe([cuda(20, container=201, ppid=1), cuda(21, container=None, ppid=1)], listed=[20, 21])
    assert verdict_on_memory(seen, 4).plain_advice.endswith("with -e gpu_reset_keep=container:node,container:201")
    partly = replace(seen, kept_places=frozenset({201}))
    assert verdict_on_memory(partly, 4).plain_advice.endswith("by adding container:node to gpu_reset_keep")


def test_a_floor_is_no_pass_while_a_process_cannot_be_inspected():
    assert verdict_on_memory(observe([Process(20, unreadable=True)], mib=4), 4).reason is Reason.CANNOT_VERIFY


@pytest.mark.parametrize(
    ("name", "command", "service"),
    [
        ("bash", "-bash", True),
        ("bash", "bash --init-file /x/shellIntegration-bash.sh", True),
        ("bash", "bash -lc train", False),
        ("bash", "bash train.sh", False),
        ("tmux: server", "tmux", True),
        ("sshd-session", "sshd-session: alice", True),
        ("python3", "python3 /opt/bin/jupyter-lab --ip=0.0.0.0", True),
        ("python3", "python3 -u -X dev -m jupyterlab", True),
        ("python3", "python3 -m ipykernel_launcher -f kernel.json", False),
        ("jupyter", "jupyter nbconvert --execute a.ipynb", False),
    ],
)
def test_services(name, command, service):
    assert (service_of(Process(20, name=name, argv=tuple(command.split()))) not in (None, Service.KERNEL)) is service


minors = st.sampled_from([frozenset(), CARD])
traits = st.fixed_dictionaries(
    {
        "ppid": st.sampled_from([10, 10, 20, 21, 22, 23]),
        "name": st.sampled_from(["python3", "python3", "python3", "bash", "sshd", "sleep"]),
        "argv": st.sampled_from([("python3", "a.py"), ("python3", "b.py"), ("bash", "loop.sh"), ("supervisord",)]),
        "ports": st.sampled_from([frozenset(), frozenset(), frozenset({"socket:[1]"})]),
        "container": st.sampled_from([200, 200, 200, 2000, None]),
        "opened": minors,
        "mapped": minors,
        "start": st.integers(0, 3),
        **{flag: st.booleans() for flag in ("forked", "leader_dead", "dying", "torch", "cuda_thread")},
    }
)
observations = st.builds(
    observe,
    st.lists(traits, max_size=7).map(
        lambda rows: [Process(20 + at, **{**row, "ppid": min(row["ppid"], 19 + at)}) for at, row in enumerate(rows)]
    ),
    st.sampled_from([0, 2, 5, 1000]),
    st.sets(st.integers(19, 24)),
    unreadable=st.sampled_from(["", "", "", "fails"]),
    faults=st.sampled_from([(), (), (), ("lost",)]),
)
policies = st.builds(
    Policy,
    st.sampled_from(["end", "end_hung", "fail", "wait"]),
    st.sampled_from(["if_needed", "never", "always"]),
    spare_after=st.none() | st.integers(0, 3),
)


def judged(seen, states):
    found = (Findings(Condition(state, 700, "")) if job.live else Findings() for job, state in zip(seen.jobs, states))
    return replace(seen, jobs=tuple(replace(job, findings=findings) for job, findings in zip(seen.jobs, found)))


with_a_live_job = st.just(observe([cuda(20)], listed=[20]))
any_states = st.lists(st.sampled_from([State.HUNG, State.HUNG, *State]), min_size=8, max_size=8)


@must_reach(*Step, "a hung job ended")
@settings(max_examples=400)
@given(
    st.builds(judged, observations | with_a_live_job, any_states),
    policies,
    st.tuples(*[st.sampled_from([False, False, True])] * 3),
)
def test_no_decision_breaks_a_promise(seen, policy, so_far):
    released, waited, restarted = so_far
    survivors = frozenset(holder.process.key for holder in seen.ours if released)
    tried = Attempts(released, survivors, waited=waited, restarted=restarted)
    step = next_step(seen, policy, tried)
    (card,) = seen.cards
    reached(step)
    may_go = [job for job in seen.jobs if policy.live_jobs == "end" or (policy.live_jobs == "end_hung" and job.is_hung)]
    if step is Step.VERIFY:
        assert not seen.holders
        assert card.used_mib <= 4
        assert card.faults or not card.unreadable
    if step is Step.RESTART:
        assert policy.restart != "never"
        assert not restarted
        assert not seen.foreign
        assert not card.unreadable
        assert not card.faults
        assert all(job in may_go for job in seen.jobs if job.live)
        assert policy.restart == "always" or (seen.ours and released) or (card.used_mib and not seen.ours)
    if step is Step.WAIT:
        assert policy.live_jobs == "wait"
        assert not waited
        assert any(job.live for job in seen.jobs)
    if step is Step.RELEASE:
        assert not released
        for job in (job for job in recipients(seen, policy).jobs if job.live):
            reached("a hung job ended" if policy.live_jobs == "end_hung" else "a job ended")
            assert job in may_go


@must_reach(1, 2)
@given(observations)
def test_each_holder_is_in_one_job_and_no_process_in_two(seen):
    reached(len(seen.jobs))
    pids = [process.pid for job in seen.jobs for process in job.processes]
    assert len(pids) == len(set(pids))
    assert {holder.process.pid for holder in seen.ours} <= set(pids)


def beside_a_live_job(rows):
    """Return an observation of a job that runs a.py, and of random processes that may descend from it."""
    others = [Process(pid, **{**row, "ppid": min(row["ppid"], pid - 1)}) for pid, row in enumerate(rows, 21)]
    return observe([replace(cuda(20), argv=("python3", "a.py")), *others], listed=[20])


@must_reach("a target", "a kept job")
@given(
    observations | st.lists(traits, max_size=6).map(beside_a_live_job),
    policies,
    st.sampled_from([None, "a.py", "loop.sh"]),
)
def test_no_manager_and_no_spared_job_is_ever_a_target(seen, policy, keep):
    keeping = Keeping(parse_selectors(keep, "keep"))
    seen = replace(seen, jobs=tuple(keeping.marked(job, seen.processes) for job in seen.jobs))
    staying = [reprieve.job for reprieve in spared(seen, policy)]
    safe = {10, *(job.manager.pid for job in seen.jobs if job.manager)}
    safe |= {process.pid for job in staying for process in (*job.processes, *job.shared)}
    assert all(job in staying for job in seen.jobs if job.kept or (job.live and policy.live_jobs != "end"))
    reached("a kept job" if any(job.kept for job in seen.jobs) else "none")
    for process in recipients(seen, policy).processes:
        reached("a target")
        assert process.container == 200
        assert process.pid not in safe


@given(st.sets(st.integers(0, 7), min_size=2), st.sets(st.integers(0, 7), max_size=2))
def test_a_pair_of_cards_is_the_callers_own_or_the_closest(free, own):
    cards = [Card(index, f"GPU-{index}", index) for index in sorted(free)]
    distances = {(a, b): (a ^ b).bit_length() for a in range(8) for b in range(8)}
    one, other = (card.minor for card in closest(cards, 2, distances, {f"GPU-{index}" for index in own}))
    assert one < other
    assert own & free <= {one, other} <= free
    assert own & free or distances[one, other] == min(distances[a, b] for a in free for b in free if a != b)


def test_only_a_holder_that_was_waited_for_causes_a_restart():
    seen = observe([cuda(20, dying=True)], listed=[20])
    tried = Attempts().after_release()
    assert next_step(seen, Policy(), tried) is Step.RELEASE
    assert next_step(seen, Policy(), tried.after_release([(20, 0)])) is Step.RESTART
    assert next_step(seen, Policy(), tried.after_release().after_release()) is Step.RESTART  # it does not go round


@pytest.mark.parametrize(("argv", "advice"), [(("train",), "stop that launcher"), (("other",), "run again")])
def test_a_newcomer_is_not_ended_and_only_a_copy_is_blamed_on_its_launcher(argv, advice):
    seen = observe([cuda(21, argv=argv)], listed=[21])
    tried = Attempts(releases=1, commands=frozenset({("train",)}))
    refusal = next_step(seen, Policy(), tried)
    assert refusal.reason is Reason.RESPAWNING
    assert refusal.plain_advice.startswith(advice)


def test_a_restart_is_not_repeated_for_the_same_memory():
    seen = observe([], mib=4096, listed=[19])
    tried = Attempts(mib_left_by_restart={"GPU-0": 4096})
    assert next_step(seen, Policy(), tried).reason is Reason.UNOWNED_MEMORY
    assert next_step(seen, Policy(), replace(tried, mib_left_by_restart={"GPU-0": 1024})) is Step.RESTART
