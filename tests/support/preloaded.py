"""What the fork server has ready, so that the commands that it starts need not load it."""

import gc
import importlib

import botocore.session

import shiftbook.cli
from shiftbook.deployments.specs import FLOWS, flow_named
from support import caches

for name in FLOWS:
    flow_named(name)
for module in ("support.commands", "shiftbook.incident.watch", "shiftbook.orchestration.server", "prefect.flow_engine"):
    importlib.import_module(module)

caches.install()
shiftbook.cli.build_app()
for service in ("arc-zonal-shift", "cloudwatch", "ec2", "eks", "elbv2", "iam", "sts"):
    botocore.session.Session().create_client(service)
gc.freeze()
