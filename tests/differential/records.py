"""Keeps what a judge has seen of each case, so that it can be scored again without a sandbox."""

import json
import sys

import msgspec

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.inputs.files import objects_in
from shiftbook.inputs.folders import File, Sources
from shiftbook.model.pod_metrics import PodMetrics, usage_from_metrics
from support.builders import settings


def judged(batches, judge, folder):
    """Returns the record of every case, and judges only those that the folder lacks."""
    for batch in batches:
        if missing := [case for case in batch if not (folder / f"{case.name}.json").exists()]:
            print(f"Judging {len(missing)} from {missing[0].name}", file=sys.stderr, flush=True)
            for record in judge(missing, folder):
                (folder / f"{record['name']}.json").write_text(json.dumps(record))
    return [json.loads((folder / f"{case.name}.json").read_text()) for batch in batches for case in batch]


def objects_of(dump, metrics=()):
    objects = objects_in([File("dump.json", json.dumps(dump).encode())], Sources([]))
    objects.usage = usage_from_metrics(msgspec.convert(metrics, list[PodMetrics]), objects.pods, objects.nodes)
    return objects


def outlooks(objects, zone, scenario):
    found = ClusterForecasts(Cluster(objects), settings()).forecast(zone, scenario)
    return {str(ref): outlook for ref, outlook in found.workloads.items()}
