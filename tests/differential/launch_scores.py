"""Scores `with_launches` on cases that a Karpenter has judged, and keeps them as test data."""

import json
import lzma
from collections import Counter
from functools import cache

from msgspec.structs import asdict, replace

from shiftbook.clients.instance_types import as_instance_type
from shiftbook.forecast.certainty import MOST_TRIALS
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.outlook import forecast
from shiftbook.inputs.files import objects_in, read_objects
from shiftbook.inputs.folders import File, Sources
from shiftbook.inputs.snapshot_file import snapshot_file
from shiftbook.model import aws
from shiftbook.model.karpenter import Karpenter
from shiftbook.model.kube import Ref
from shiftbook.model.pools import EC2NodeClass
from shiftbook.model.snapshot import Snapshot


@cache
def sizes():
    from shiftbook.sandbox.aws.catalogue import USUAL_TYPES, described  # which loads moto

    return [as_instance_type(described(name)) for name in USUAL_TYPES]


def read_case(folder):
    """With what a snapshot would also have: Karpenter's setting, the reservations, and the instance types."""
    expected, objects = json.loads((folder / "expected.json").read_text()), read_objects([folder / "cluster.json"])
    setting, left = "on" if expected.pop("follows_shifts") else "off", expected.pop("reservations")
    found = Snapshot(**asdict(objects), cluster=aws.Cluster("", "", "", "", "", "", True, False), zones=[])
    found.karpenter = Karpenter(Ref("Deployment", "karpenter", "karpenter"), "", None, setting, None, False, None)
    listed = (one.as_reservation() for of in objects.all(EC2NodeClass) for one in of.status.capacity_reservations)
    found.surroundings.reservations = [replace(one, available=left[one.id]) for one in listed]
    found.instance_types = sizes()
    return folder.name, found, expected


def keep(cases, file):
    with lzma.open(file, "wt", preset=9) as lines:
        for name, objects, expected in cases:
            cluster = json.loads(b"".join(snapshot_file(objects)))
            print(json.dumps({"name": name, "expected": expected, "cluster": cluster}), file=lines)


def kept(file):
    with lzma.open(file) as lines:
        for case in map(json.loads, lines):
            dump = File(case["name"], json.dumps(case["cluster"]).encode())
            yield case["name"], objects_in([dump], Sources([])), case["expected"]


def score(cases, trials=MOST_TRIALS, with_sizes=True):
    totals, wrong = Counter(), []
    for name, objects, expected in cases:
        refs = {str(workload.ref): workload.ref for workload in objects.workloads}
        scale = {refs[workload]: replicas for workload, replicas in expected["scale"].items()}
        cluster = Cluster(objects if with_sizes else replace(objects, instance_types=None), scale)
        found = forecast(cluster, expected["zone"], expected["scenario"], trials)
        totals.update(clusters=1, restless=not expected["workloads"])
        for workload, counts in expected["workloads"].items():
            outlook = found.workloads[refs[workload]]
            is_right = outlook.with_launches == counts["with_launches"]
            totals.update(workloads=1, agreed=is_right)
            if outlook.launches_certain and not is_right:
                seen = f"Karpenter gave {counts['with_launches']}, the forecast {outlook.with_launches}"
                wrong.append(f"{name}: {expected['scenario']}: {workload}: {seen}. {' '.join(outlook.explanation)}")
            if counts["needs_a_launch"]:
                gained = counts["with_launches"] > outlook.settled
                totals.update(need_a_launch=1, certain=outlook.launches_certain, gained=gained)
                totals.update(gained_and_certain=gained and outlook.launches_certain)
    return totals, wrong
