"""What the fork server has ready, so that the commands that it starts need not load it."""

import gc
import importlib
import pkgutil

import apprise
import botocore.session

import shiftbook.cli
import shiftbook.doctor.checkup
import shiftbook.flows
import shiftbook.incident
import shiftbook.orchestration
import shiftbook.report
from support import caches

for package in (shiftbook.cli, shiftbook.flows, shiftbook.incident, shiftbook.orchestration, shiftbook.report):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
for name in ("support.commands", "shiftbook.deployments.deliver", "shiftbook.deployments.specs", "prefect.flow_engine"):
    importlib.import_module(name)
# Prefect and Rich import these only in the middle of a run.
for name in (
    "fastapi",
    "anyio._backends._asyncio",
    "prefect.task_engine",
    "rich._emoji_codes",
    "multiprocessing.dummy",
):
    importlib.import_module(name)
apprise.Apprise().add("json://127.0.0.1:9")  # which loads its plugins

caches.install()
shiftbook.cli.build_app()
for service in ("arc-zonal-shift", "cloudwatch", "ec2", "eks", "elb", "elbv2", "autoscaling", "fis", "iam", "sts"):
    botocore.session.Session().create_client(service)
gc.freeze()
