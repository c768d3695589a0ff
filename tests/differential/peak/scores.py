"""Compares forecasts at a peak with the judge's records."""

import math
from collections import Counter

from differential.records import objects_of, outlooks
from shiftbook.forecast.peak import at_size


def at_peak(record):
    """The small cluster, as `--peak NAMESPACE/NAME=N` grows it."""
    sizes = [f"{name}={replicas}" for name, replicas in record["peak"].items()]
    return at_size(objects_of(record["cluster"], record["metrics"]), sizes)


def really_grown(record):
    return objects_of(record["grown"])


def score(records, cluster_of=at_peak):
    totals, wrong = Counter(), []
    for record in records:
        objects = cluster_of(record)
        new, real_new = len(objects.size.new_nodes), record["new_nodes"]
        totals.update(clusters=1, new_nodes=new, real_new_nodes=real_new, same_nodes=new == real_new)
        totals.update(nodes_within_one=abs(new - real_new) <= 1)
        for name, outlook in outlooks(objects, record["zone"], "outage").items():
            real = record["workloads"][name]
            differs = {key: (getattr(outlook, key), n) for key, n in real.items() if getattr(outlook, key) != n}
            claimed = ["ready", "surviving", "settled"] * outlook.certain + ["with_launches"] * outlook.launches_certain
            totals.update(real.keys() - differs.keys())
            totals.update(workloads=1, right=not differs, certain=outlook.certain)
            totals.update(launches_certain=outlook.launches_certain, hopeful=outlook.surviving > real["surviving"])
            if differs.keys() & claimed:
                wrong.append(f"{name}: forecast and real: {differs}")
            if outlook.load and outlook.load.after and record["used"][name]:
                is_right = math.isclose(
                    outlook.load.after * outlook.load.demand.request, record["used"][name], rel_tol=0.005
                )
                totals.update(loads=1, right_loads=is_right, certain_loads=outlook.load.certain)
                if outlook.load.certain and not is_right:
                    wrong.append(
                        f"{name}: a load of {outlook.load.after:.0%}, where a pod used {record['used'][name]}m"
                    )
    return totals, wrong
