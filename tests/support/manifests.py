"""Manifests as a repository has them, and auditing them as a user does."""

from pathlib import Path

import yaml

from support.clusters import containers, spread
from support.commands import run_here

SPREAD = spread(whenUnsatisfiable="ScheduleAnyway")


def manifest(kind, name, /, api="apps/v1", metadata=None, **spec):
    return {
        "apiVersion": api,
        "kind": kind,
        "metadata": {"name": name, "namespace": "shop"} | (metadata or {}),
        "spec": spec,
    }


def workload(name="web", replicas=3, kind="Deployment", api="apps/v1", pod=None, metadata=None, **spec):
    pod = spread(name, whenUnsatisfiable="ScheduleAnyway") if pod is None else pod
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers()} | pod}
    spec |= {} if replicas is None else {"replicas": replicas}
    return manifest(kind, name, api, metadata, selector={"matchLabels": {"app": name}}, template=template, **spec)


def save(name, *documents):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(documents[0] if isinstance(documents[0], str) else yaml.safe_dump_all(documents))
    return path


def audit(capfd, *arguments):
    return run_here(capfd, "audit", "--format", "json", "--from", *arguments)


def summary(ran):
    """The exit code, the findings, and what was not judged."""
    findings = sorted(f"{one['severity']} {one['rule']} {one['name']}" for one in ran.json["findings"])
    return ran.code, findings, [f"{one['kind']} {one['name']}" for one in ran.json["not_judged"]]
