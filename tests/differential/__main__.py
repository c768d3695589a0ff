"""PYTHONPATH=tests uv run python -m differential --clusters 400"""

import sys

from differential.compare import judge_into, score
from differential.options import seeds_and_folder

BATCH = 50

seeds, folder = seeds_and_folder(
    "Compare the forecast with the real scheduler on random clusters.", 400, "build/differential"
)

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
