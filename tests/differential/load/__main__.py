"""PYTHONPATH=tests uv run python -m differential.load --clusters 200"""

import sys

from differential.load.generate import Case
from differential.load.judge import judge
from differential.load.scores import reactions, score
from differential.options import seeds_and_folder
from differential.records import judged

BATCH = 50

seeds, folder = seeds_and_folder("Compare the forecast of load with the real HPA controller.", 200, "build/load")

cases = [Case(seed) for seed in seeds]
batches = [same[start : start + BATCH] for same in (cases[::2], cases[1::2]) for start in range(0, len(same), BATCH)]
records, failed = judged(batches, judge, folder), False
for source, with_metrics in {"From the metrics API": True, "From the HPAs' status": False}.items():
    totals, wrong = score(records, with_metrics)
    print(*wrong, f"{source}: {totals['clusters']} clusters, {totals['workloads']} workloads.", sep="\n")
    print(f"  Left out, since an HPA never settled: {totals['restless']} clusters. Certain and wrong: {len(wrong)}.")
    print("  Of the {known} with a load: {certain} certain, {right} right, {overloaded} overloaded.".format_map(totals))
    print(f"  With an answer for the HPA: {totals['autoscaled']}.")
    failed |= bool(wrong)
print("What the HPAs did:", *(f"  {', '.join(key)}: {n}" for key, n in sorted(reactions(records).items())), sep="\n")
sys.exit(failed)
