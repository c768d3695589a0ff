"""Compares the forecast of load with the judge's records."""

from collections import Counter

from differential.records import objects_of, outlooks

# As shares of the request. An HPA's status is rounded to a millicore and then to a percent, and a loss multiplies that.
MARGIN, MARGIN_OF_A_STATUS = 0.001, 0.02


def score(records, with_metrics=True):
    """Without the metrics API's readings, the forecast has only the HPAs' status, as in a plain dump."""
    totals, wrong = Counter(), []
    for record in records:
        totals.update(clusters=1, restless=not record["workloads"])
        objects = objects_of(record["cluster"], record["metrics"] if with_metrics else [])
        found = outlooks(objects, record["zone"], record["scenario"])
        for name, seen in record["workloads"].items():
            totals.update(workloads=1)
            if load := found[name].load:
                real = _real(seen, _measured(seen, load))
                if load.hpa_replicas is None:  # the forecast says that it cannot tell
                    real.pop("hpa_replicas", None)
                rise = (real["after"] or real["now"]) / real["now"]
                margin = MARGIN if with_metrics else MARGIN_OF_A_STATUS * rise
                said = {key: getattr(load, key) for key in real}
                if real.get("hpa_replicas") == _largest_step(seen):
                    said["hpa_replicas"] = min(said["hpa_replicas"], real["hpa_replicas"])
                differs = {key: (said[key], real[key]) for key in real if not _agree(said[key], real[key], margin)}
                totals.update(known=1, certain=load.certain, right=not differs, overloaded=real["overloaded"])
                totals.update(autoscaled="hpa_replicas" in real)
                if load.certain and differs:
                    wrong.append(f"{name}: {record['scenario']}: forecast and real: {differs}")
    return totals, wrong


def reactions(records):
    """Counts what the HPAs did, by scenario and moment, for workloads that lost some pods and kept others."""
    found = Counter()
    for record in records:
        for seen in record["workloads"].values():
            before, after = seen["before"], seen["after"]
            if seen["hpa_replicas"] and 0 < after["serving"] < before["serving"]:
                later = {moment: seen[moment]["replicas"] for moment in ("settled", "evicted") if moment in seen}
                for moment, replicas in ({"first": seen["hpa_replicas"]} | later).items():
                    way = (
                        "same" if replicas == before["replicas"] else "up" if replicas > before["replicas"] else "down"
                    )
                    found[
                        record["scenario"],
                        "throttled" if _is_throttled(seen, "after") else "not throttled",
                        moment,
                        way,
                    ] += 1
    return found


def _largest_step(seen):
    """An HPA goes no higher in one decision, and takes the rest 15 seconds later."""
    return max(2 * seen["before"]["replicas"], 4)


def _measured(seen, load):
    """The containers that the load is about. An HPA may measure only one."""
    return [name for name in seen["containers"] if name in load.demand.usage.cpu] or list(seen["containers"])


def _real(seen, containers):
    real = {"now": _load(seen, "before", containers), "after": _load(seen, "after", containers)}
    if _is_throttled(seen, "after"):
        real["overloaded"] = not _is_throttled(seen, "before")
    else:
        real["overloaded"] = _is_past_its_request(seen, "after") and not _is_past_its_request(seen, "before")
    return real | ({"hpa_replicas": seen["hpa_replicas"]} if seen["after"]["serving"] else {})


def _asked(seen, moment):
    """The millicores that the traffic asks of each container of a serving pod. A limit may give it less."""
    endpoints = seen[moment]["endpoints"]
    return {name: one["demand"] / endpoints for name, one in seen["containers"].items()} if endpoints else {}


def _load(seen, moment, containers):
    if not seen[moment]["serving"]:
        return None
    asked = _asked(seen, moment)
    return sum(asked[name] for name in containers) / sum(seen["containers"][name]["request"] for name in containers)


def _is_throttled(seen, moment):
    return any(seen[moment]["used"][name] < cpu - 0.001 for name, cpu in _asked(seen, moment).items())


def _is_past_its_request(seen, moment):
    """This counts only where the busiest container has no limit."""
    containers = seen["containers"].values()
    busiest, requested = max(containers, key=lambda one: one["demand"]), sum(one["request"] for one in containers)
    return not busiest["limit"] and sum(seen[moment]["used"].values()) > requested + 0.001


def _agree(said, real, margin):
    return abs(said - real) <= margin if isinstance(said, float) and isinstance(real, float) else said == real
