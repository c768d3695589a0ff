"""PYTHONPATH=tests uv run python -m differential --clusters 400"""

import argparse
import sys
from pathlib import Path

from differential.compare import judge_into, score

BATCH = 50

parser = argparse.ArgumentParser(description="Compare the forecast with the real scheduler on random clusters.")
parser.add_argument("--clusters", type=int, default=400)
parser.add_argument("--first-seed", type=int, default=0)
parser.add_argument("--folder", type=Path, default=Path("build/differential"), help="judged cases are kept here")
options = parser.parse_args()

folder, seeds = options.folder.absolute(), range(options.first_seed, options.first_seed + options.clusters)
missing = [seed for seed in seeds if not (folder / f"case-{seed}/expected.json").exists()]
for start in range(0, len(missing), BATCH):
    print(f"Judging from seed {missing[start]}", file=sys.stderr, flush=True)
    judge_into(folder, missing[start : start + BATCH])

failed = False
for method, arguments in {"With trials": {}, "As on large clusters": {"trials": 0}}.items():
    totals, wrong = score([folder / f"case-{seed}" for seed in seeds], **arguments)
    certain, short = (totals[name] / totals["lose_pods"] for name in ("certain", "short"))
    print(*wrong, f"{method}: {len(seeds)} clusters, {totals['workloads']} workloads.", sep="\n")
    print(f"  Left out, since the real cluster never settled: {totals['restless']}.")
    print(f"  Certain and wrong: {len(wrong)}. Right, certain or not: {totals['agreed'] / totals['workloads']:.1%}.")
    print(f"  Of the {totals['lose_pods']} that lose pods: {certain:.1%} certain, {short:.1%} short.")
    failed |= bool(wrong) or certain < 0.85 or short < 1 / 3
sys.exit(failed)
