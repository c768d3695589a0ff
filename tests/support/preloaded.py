"""What the fork server has ready, so that the commands that it starts need not load it."""

import gc
import importlib
import pkgutil

import apprise
import botocore.session

import shiftbook.cli
from support import caches

for module in pkgutil.walk_packages(shiftbook.__path__, "shiftbook."):
    if not module.name.startswith(("shiftbook.sandbox.", "shiftbook.deployments.")):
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
