"""Starting drills, and the things in a cluster that they react to."""

import re
import signal
import time

from support.bench import ZONE_A
from support.waiting import eventually

APPS = "/apis/apps/v1/namespaces"
CRON_JOBS, JOBS = (f"/apis/batch/v1/namespaces/kube-system/{kind}" for kind in ("cronjobs", "jobs"))


def start_drill(bench, *flags, duration="5m"):
    command = bench.start("drill", "--zone", ZONE_A, "--duration", duration, "--yes", "--format", "json", *flags)
    eventually(lambda: re.search(r": (\d+) of \1 nodes cordoned", command.said("nodes cordoned")))
    return command


def seconds_since(bench, call):
    return time.time() - bench.calls(call)[-1]["at"]


def is_between(measured, injected, seen_by):
    """No sooner than the sandbox made it happen, and no later than the test knew of it. Half a second is rounding."""
    return injected - 0.5 <= measured <= seen_by + 0.5


def stop(command):
    command.send(signal.SIGINT)
    return command.finish()


def template(name, cpu="10m", **spec):
    container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}}
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **spec}}


def deploy(bench, name, replicas, namespace="shop", **spec):
    wanted = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(name, **spec)}
    bench.create(f"{APPS}/{namespace}/deployments", {"metadata": {"name": name}, "spec": wanted})
    eventually(lambda: sum(bench.spread(name, namespace)[:-1]) == replicas)


def descheduler(bench, with_a_job=True):
    """A CronJob for leap days, with a Job that is still running."""
    job = {"template": template("descheduler", restartPolicy="Never")}
    spec = {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job}}
    created = bench.create(CRON_JOBS, {"metadata": {"name": "descheduler"}, "spec": spec})
    if not with_a_job:
        return
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "descheduler", "uid": created["metadata"]["uid"]}
    bench.create(
        JOBS, {"metadata": {"name": "descheduler-1", "ownerReferences": [owner | {"controller": True}]}, "spec": job}
    )
    eventually(lambda: sum(bench.spread("descheduler", "kube-system")[:-1]))


def suspended(bench):
    return [found["spec"]["suspend"] for path in (CRON_JOBS, JOBS) for found in bench.items(path)]


def evict(bench, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    bench.kube.send("POST", f"/api/v1/namespaces/shop/pods/{pod}/eviction", eviction)


def put_alarm(bench, name, state="OK"):
    bench.cloudwatch.put_metric_alarm(
        AlarmName=name, Namespace="Shop", MetricName="ErrorRate", Statistic="Average", Period=60,
        EvaluationPeriods=1, Threshold=1, ComparisonOperator="GreaterThanThreshold",
    )  # fmt: skip
    bench.cloudwatch.set_alarm_state(AlarmName=name, StateValue=state, StateReason="a test")
