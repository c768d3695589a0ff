"""Scores the forecast on judged cases: folders with a cluster.json and an expected.json."""

import json
import shutil
from collections import Counter
from functools import partial

from differential.generate import Case
from differential.judge import judge
from shiftbook.forecast.certainty import MOST_TRIALS
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.outlook import forecast
from shiftbook.inputs.files import read_objects


def judge_into(folder, seeds):
    _keep(folder, [Case(seed) for seed in seeds], judge)


def judge_launches_into(folder, cases, program):
    """With no program, the sandbox's stand-in launches."""
    from differential import karpenter  # which loads moto

    _keep(folder, cases, partial(karpenter.judge, program=program))


def _keep(folder, cases, judging):
    (scratch := folder / f"control-plane-{cases[0].name}").mkdir(parents=True, exist_ok=True)
    for case, (dump, expected) in zip(cases, judging(cases, scratch), strict=True):
        (home := folder / case.name).mkdir(exist_ok=True)
        (home / "cluster.json").write_text(json.dumps(dump))
        (home / "expected.json").write_text(json.dumps(expected, indent=2))
    shutil.rmtree(scratch)


def outlooks(case, trials=MOST_TRIALS):
    """Each workload's outlook, with the counts that the scheduler gave."""
    expected, objects = json.loads((case / "expected.json").read_text()), read_objects([case / "cluster.json"])
    refs = {str(workload.ref): workload.ref for workload in objects.workloads}
    cluster = Cluster(objects, {refs[name]: replicas for name, replicas in expected.get("scale", {}).items()})
    found = forecast(cluster, expected["zone"], expected["scenario"], trials)
    return [
        (found.workloads[refs[name]], counts, expected["scenario"]) for name, counts in expected["workloads"].items()
    ]


def agrees(outlook, counts):
    return {name: getattr(outlook, name) for name in counts} == counts


def score(cases, trials=MOST_TRIALS):
    totals, wrong = Counter(), []
    for case in cases:
        judged = outlooks(case, trials)
        totals.update(restless=not judged)
        for outlook, counts, scenario in judged:
            totals.update(workloads=1, agreed=agrees(outlook, counts))
            if outlook.certain and not agrees(outlook, counts):
                wrong.append(f"{case}: {scenario}: {outlook.ref}: the scheduler gave {counts}, the forecast {outlook}")
            if lost := outlook.ready - counts["surviving"]:
                # In a shift the zone's pods go on running, so they alone do not make a workload short.
                short = counts["settled"] + (lost if scenario == "shift" else 0) < outlook.desired
                totals.update(lose_pods=1, certain=outlook.certain, short=short)
    return totals, wrong
