"""./dev campaign [nights|resets] [COUNT [FIRST_SEED]]: seeded faults, judged by trial.py and night_trial.py."""

import compileall
import multiprocessing
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from . import nights, scenarios
from .core import Lab
from .night_trial import NightTrial
from .nights import Night
from .toolbox import PROJECT
from .trial import Trial


def generate(seed):
    """Return the seed's scenario. Every eighth is a night with the watchdog."""
    return nights.generate(seed) if seed % 8 == 7 else scenarios.generate(seed)


_KINDS = {"nights": nights.generate, "resets": scenarios.generate}


def snapshot(directory):
    """A copy of the product, compiled once, that a test may also break on purpose."""
    plugins = Path(directory) / "ansible_collections/cleanslate/gpu/plugins"
    shutil.copytree(
        Path(os.environ.get("CAMPAIGN_AGAINST", PROJECT)) / "plugins",
        plugins,
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    compileall.compile_dir(plugins, quiet=1)
    return plugins


def play(scenario, product, **options):
    """The broken promises, and all that the modules answered."""
    with Lab() as lab:
        if isinstance(scenario, Night):
            trial = NightTrial(lab.node(gpus=4, binds=[product]), scenario, **options)
        else:
            managers = bool({"managed", "editor"} & set(scenario.holders))
            trial = Trial(lab.node(gpus=4, binds=[product], managers=managers), scenario, **options)
        return trial.run(), trial.answers


def _play_seed(job):
    seed, scenario, product = job
    try:
        broken, answers = play(scenario, product)
    except Exception:
        return seed, [("lab", traceback.format_exc())], "error", ""
    story = "\n".join(
        f"    {answer.get('reason')}: {answer['msg']} {[event['step'] for event in answer.get('timeline', ())]}"
        for answer in answers
    )
    if isinstance(scenario, Night):
        was_killed = any(answer["reason"] == "killed" for answer in answers)
        return seed, broken, f"night/{answers[-1]['reason']}{' after a killed pass' * was_killed}", story
    return seed, broken, f"{answers[1].get('reason')}/{answers[1].get('action')}" if answers[1:] else "", story


def main():
    words = sys.argv[1:]
    scenario_of = _KINDS[words.pop(0)] if words and words[0] in _KINDS else generate
    if len(words) > 2 or not all(word.isdigit() for word in words):
        return "usage: ./dev campaign [nights|resets] [COUNT [FIRST_SEED]]"
    count = int(words[0]) if words else 1000
    first = int(words[1]) if words[1:] else 0
    failed = 0
    results = Counter()
    workers = int(os.environ.get("DEV_JOBS", 3 * os.cpu_count()))
    with tempfile.TemporaryDirectory() as product, multiprocessing.Pool(workers) as pool:
        snapshot(product)
        jobs = [(seed, scenario_of(seed), product) for seed in range(first, first + count)]
        for done, (seed, broken, result, story) in enumerate(pool.imap_unordered(_play_seed, jobs), 1):
            results[result] += 1
            if broken:
                failed += 1
                promises = (f"  promise {promise}: {seen}" for promise, seen in broken)
                print(f"seed {seed}: {scenario_of(seed)}", *promises, story, sep="\n", flush=True)
            if done % 100 == 0:
                print(f"{done} of {count}", flush=True)
    print("Results:", ", ".join(f"{number} {result}" for result, number in results.most_common()))
    print(f"{count - failed} passed, {failed} failed")
    return int(bool(failed))
