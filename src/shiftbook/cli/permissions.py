"""The `permissions` command."""

import json
from typing import Annotated, Literal

from cyclopts import Parameter

from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.runtime.console import print_bytes, tell


def permissions(
    roles: Annotated[
        list[Literal["audit", "drill", "incident", "onboard", "rebalance"]],
        Parameter(help="One, or several for the same IAM role."),
    ],
    /,
    *,
    only: Annotated[
        Literal["iam", "rbac"] | None, Parameter(help="Print just that, ready for `aws iam` or `kubectl apply`.")
    ] = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> None:
    """Print the least IAM policy and Kubernetes RBAC that a role needs with your settings."""
    import yaml

    from shiftbook.clients.connection import cluster_name
    from shiftbook.plans.permissions import iam_policy, rbac
    from shiftbook.report.patches import NoAliasDumper

    settings, roles = target.settings(), list(dict.fromkeys(roles))
    cluster_name(settings)
    policy, objects = iam_policy(roles, settings) if only != "rbac" else None, rbac(roles, settings)
    if format == "json":
        both = {"schema": 1, "roles": roles, "iam": policy, "rbac": objects}
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        text = json.dumps({"iam": policy, "rbac": listed, None: both}[only], indent=2) + "\n"
    else:
        as_json = json.dumps(policy, indent=2) + "\n"
        as_yaml = yaml.dump_all(objects, Dumper=NoAliasDumper, sort_keys=False, default_flow_style=None, width=120)
        whole = f"# The IAM policy\n{as_json}---\n# Kubernetes RBAC\n{as_yaml}"
        text = {"iam": as_json, "rbac": as_yaml, None: whole}[only]
    print_bytes([text.encode()])
    if policy and not (settings.cluster_arn or ((settings.account or settings.role_arn) and settings.region)):
        tell("The account or the Region is * in these ARNs. Set both, or run `shiftbook init`.", "yellow")
    if settings.role_arn:
        tell(f"Whoever runs Shiftbook also needs sts:AssumeRole on {settings.role_arn}.")
    tell(f"Give the IAM role an EKS access entry with: --kubernetes-groups {' '.join(f'shiftbook-{r}' for r in roles)}")
