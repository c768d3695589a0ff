"""PYTHONPATH=tests uv run python -m differential.peak --clusters 60"""

import sys

from differential.options import seeds_and_folder
from differential.peak.generate import random_case
from differential.peak.judge import judge
from differential.peak.scores import at_peak, really_grown, score
from differential.records import judged

BATCH = 30

seeds, folder = seeds_and_folder("Compare --peak with a sandbox that has really grown to that size.", 60, "build/peak")

cases = [random_case(seed) for seed in seeds]
batches = [cases[start : start + BATCH] for start in range(0, len(cases), BATCH)]
records, failed = judged(batches, judge, folder), False
for method, cluster_of in {"With --peak": at_peak, "From a dump of the grown cluster": really_grown}.items():
    totals, wrong = score(records, cluster_of)
    print(*wrong, f"{method}: {totals['clusters']} clusters, {totals['workloads']} workloads.", sep="\n")
    print(
        f"  Certain and wrong: {len(wrong)}. Certain: {totals['certain']}, with launches {totals['launches_certain']}."
    )
    print(
        "  Right: {ready} Ready, {surviving} surviving, {settled} settled, {with_launches} with launches.".format_map(
            totals
        )
    )
    print("  Right in all four: {right}. More survivors than there were: {hopeful}.".format_map(totals))
    if cluster_of is at_peak:
        print("  Of {loads} loads: {right_loads} right, {certain_loads} certain.".format_map(totals))
        print("  New nodes: {new_nodes}, where the sandbox launched {real_new_nodes}.".format_map(totals))
        print("  Clusters with the same number: {same_nodes}. Within one: {nodes_within_one}.".format_map(totals))
    failed |= bool(wrong)
sys.exit(failed)
