"""Workloads that serve traffic, with HPAs and CPU readings, for the small clusters of `support.clusters`."""

from shiftbook.audit.forecast_report import forecast_report
from shiftbook.inputs.files import read_objects
from shiftbook.model.load import Usage
from shiftbook.render.terminal import as_text
from support.builders import settings
from support.clusters import deployment, dump, ref, spread, thing

EVEN = "a a b b c c"
SOFT_SPREAD = {"whenUnsatisfiable": "ScheduleAnyway"}


def container(name="app", request="500m", limit=None):
    resources = {"requests": {"cpu": request} if request else {}, "limits": {"cpu": limit} if limit else {}}
    return {"name": name, "image": name, "resources": resources}


def service(name="web", **selector):
    return [thing("Service", name, spec={"selector": selector or {"app": name}})]


def served(name="web", on=EVEN, limit=None, **more):
    spec = {"containers": [container(limit=limit)]} | spread(name, **SOFT_SPREAD) | more
    return deployment(name, on, **spec) + service(name)


def cpu_metric(side="target", **value):
    return {"type": "Resource", "resource": {"name": "cpu", side: value}}


def hpa(name="web", target=80, at=80, least=3, most=30, others=(), **spec):
    """A live HPA whose last reading is `at` percent."""
    metrics = [cpu_metric(type="Utilization", averageUtilization=target)] if target else []
    wanted = {"minReplicas": least, "maxReplicas": most, "metrics": [*metrics, *others]}
    status = {"currentMetrics": None if at is None else [cpu_metric("current", averageUtilization=at)]}
    target_ref = {"scaleTargetRef": {"kind": "Deployment", "name": name}}
    return [thing("HorizontalPodAutoscaler", name, spec=target_ref | wanted | spec, status=status)]


def as_manifests(*parts):
    """The same objects as a repository has them: no pods, no uids and no status."""
    kept = (item for part in parts for item in part if item["kind"] not in ("Pod", "Node"))
    return [{**item, "metadata": item["metadata"] | {"uid": ""}, "status": None} for item in kept]


def measured(name="web", source="metrics-api", **millicores):
    return Usage(ref(name), millicores, source)


def read(*parts, usage=(), **fields):
    objects = read_objects([dump(*parts)])
    objects.usage = list(usage)
    for name, value in fields.items():
        setattr(objects, name, value)
    return objects


class Forecasted:
    """What `shiftbook forecast` gives for the loss of zone c."""

    def __init__(self, objects, scenario="outage", peak=(), scale=(), zone="c", **wanted):
        self.json, document = forecast_report(objects, settings(**wanted), zone, scenario, list(scale), peak)
        self.text = " ".join(as_text(document).split())
        self.notes = " ".join(self.json.notes)

    def __getitem__(self, name):
        return next(row for row in self.json.workloads if row.name == name)

    def load(self, name="web"):
        return (load := self[name].load) and (load.now, load.after, load.source)

    def counts(self, name="web"):
        return self[name].ready, self[name].surviving, self[name].with_launches

    def why(self, name="web"):
        return " ".join(self[name].reasons)
