"""./dev campaign [COUNT [FIRST_SEED]]: seeded fault scenarios, each judged by the oracle in trial.py."""

import compileall
import multiprocessing
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from . import night, scenarios
from .core import Lab
from .night import Night, NightTrial
from .toolbox import PROJECT
from .trial import Trial


def generate(seed):
    """Every eighth is a night with the watchdog."""
    return night.generate(seed) if seed % 8 == 7 else scenarios.generate(seed)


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
            trial = NightTrial(lab.node(gpus=4, binds=[product]), scenario)
        else:
            managers = bool({"managed", "editor"} & set(scenario.holders))
            trial = Trial(lab.node(gpus=4, binds=[product], managers=managers), scenario, **options)
        return trial.run(), trial.answers


def _play_seed(job):
    seed, product = job
    try:
        broken, answers = play(generate(seed), product)
    except Exception:
        return seed, [("lab", traceback.format_exc())], "", ""
    story = "\n".join(
        f"    {answer.get('reason')}: {answer['msg']} {[e['step'] for e in answer.get('timeline', ())]}"
        for answer in answers
    )
    return seed, broken, f"{answers[1].get('reason')}/{answers[1].get('action')}" if answers[1:] else "", story


def main():
    if not all(word.isdigit() for word in sys.argv[1:3]):
        return "usage: ./dev campaign [COUNT [FIRST_SEED]]"
    count, first = [*map(int, sys.argv[1:3]), *[1000, 0][len(sys.argv[1:3]) :]]
    failed, results = 0, Counter()
    with tempfile.TemporaryDirectory() as product, multiprocessing.Pool(3 * os.cpu_count()) as pool:
        snapshot(product)
        jobs = [(seed, product) for seed in range(first, first + count)]
        for done, (seed, broken, result, story) in enumerate(pool.imap_unordered(_play_seed, jobs), 1):
            results[result] += 1
            if broken:
                failed += 1
                print(
                    f"seed {seed}: {generate(seed)}", *(f"  promise {p}: {seen}" for p, seen in broken), story, sep="\n"
                )
            if done % 100 == 0:
                print(f"{done} of {count}", flush=True)
    print("Results:", ", ".join(f"{number} {result}" for result, number in results.most_common()))
    print(f"{count - failed} passed, {failed} failed")
    return int(bool(failed))
