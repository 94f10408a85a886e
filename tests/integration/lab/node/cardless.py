"""A module that diagnoses the processes in PIDS as one job without a card. The first is its holder."""

import os
from dataclasses import replace

from ansible_collections.cleanslate.gpu.plugins.module_utils._ansible import run_module
from ansible_collections.cleanslate.gpu.plugins.module_utils._commands.session import Session
from ansible_collections.cleanslate.gpu.plugins.module_utils._model.jobs import Holder, Job, Kind
from ansible_collections.cleanslate.gpu.plugins.module_utils._observation.observer import Observer


def run(request):
    with Session(request) as session:
        ((target, outcome),) = session.visits
        observer = Observer(target, session.sensors, outcome)
        seen = observer.with_everyone(observer.observe())
        head, *workers = (seen.processes[pid] for pid in map(int, os.environ["PIDS"].split()) if pid in seen.processes)
        job = Job(head, (Holder(head, Kind.JOB, frozenset()),), tuple(workers))
        baseline = observer.start_watch(replace(seen, jobs=(job,)))
        (findings,) = observer.diagnosis(seen).of([job], baseline, leaves_notes=True)
    return {"failed": False, **findings._asdict(), "condition": None, "state": findings.condition.state.value}


run_module("gpu_holder_info", run)
