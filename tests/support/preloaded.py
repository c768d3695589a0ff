"""What the fork server has ready, so that the commands that it starts need not load it."""

import gc
import importlib
from functools import cache

import botocore.session

from shiftbook.deployments.specs import FLOWS, flow_named

for name in FLOWS:
    flow_named(name)
for module in ("support.commands", "shiftbook.incident.watch", "shiftbook.orchestration.server", "prefect.flow_engine"):
    importlib.import_module(module)

botocore.session.create_loader = cache(botocore.session.create_loader)
for service in ("arc-zonal-shift", "cloudwatch", "ec2", "eks", "elbv2", "iam", "sts"):
    botocore.session.Session().create_client(service)
gc.freeze()
