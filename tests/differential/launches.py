"""SHIFTBOOK_SANDBOX__KARPENTER=PROGRAM PYTHONPATH=tests uv run python -m differential.launches --clusters 200"""

import argparse
import multiprocessing
import sys
from itertools import groupby
from pathlib import Path

from differential.compare import judge_launches_into
from differential.given import FOLDER, GivenCase
from differential.launch_scores import keep, read_case, score
from differential.pools import PoolCase
from shiftbook.settings import load_settings

BATCH = 18  # Karpenter tries every Pending pod on every pool, so a larger one is much slower


def judge_all(folder, cases, program):
    missing = sorted((case for case in cases if not (folder / case.name).exists()), key=lambda case: case.company)
    companies = [list(alike) for _, alike in groupby(missing, lambda case: case.company)]
    batches = [alike[first : first + BATCH] for alike in companies for first in range(0, len(alike), BATCH)]
    batches.sort(key=len, reverse=True)
    with multiprocessing.get_context("spawn").Pool(4, maxtasksperchild=1) as workers:  # they mostly wait
        workers.starmap(judge_launches_into, [(folder, batch, program) for batch in batches], chunksize=1)


def main():
    parser = argparse.ArgumentParser(description="Compare the forecast's launches with a real Karpenter's.")
    parser.add_argument("--clusters", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--given", action="store_true", help="the cases in tests/data/launches, and no random ones")
    parser.add_argument("--stand-in", action="store_true", help="let the sandbox's stand-in launch instead")
    parser.add_argument("--folder", type=Path, default=Path("build/launches"), help="judged cases are kept here")
    parser.add_argument("--keep", type=Path, help="also write them to this file, as test data")
    options = parser.parse_args()
    program = None if options.stand_in else load_settings().sandbox.karpenter
    if not (program or options.stand_in):
        parser.error("set sandbox.karpenter to a build of Karpenter")
    seeds = range(options.first_seed, options.first_seed + options.clusters)
    cases = (
        [GivenCase(path.name) for path in sorted(FOLDER.glob("*/"))] if options.given else list(map(PoolCase, seeds))
    )
    judge_all(folder := options.folder.absolute(), cases, program and program.absolute())
    judged = [read_case(folder / case.name) for case in cases]
    if options.keep:
        keep(judged, options.keep)
    return report(judged)


def report(judged):
    failed = False
    methods = {"With trials": {}, "Without EC2's sizes": {"with_sizes": False}, "As on large clusters": {"trials": 0}}
    for method, arguments in methods.items():
        totals, wrong = score(judged, **arguments)
        certain = totals["certain"] / totals["need_a_launch"]
        print(*wrong, f"{method}: {len(judged)} clusters, {totals['workloads']} workloads.", sep="\n")
        print(f"  Left out, since the real cluster never settled: {totals['restless']}.")
        print(
            f"  Certain and wrong: {len(wrong)}. Right, certain or not: {totals['agreed'] / totals['workloads']:.1%}."
        )
        print(f"  Of the {totals['need_a_launch']} with a pod left Pending at first: {certain:.1%} certain.")
        print(f"  Of the {totals['gained']} that launches helped: {totals['gained_and_certain']} certain.")
        failed |= bool(wrong) or (not arguments and certain < 0.8)
    return failed


if __name__ == "__main__":
    sys.exit(main())
