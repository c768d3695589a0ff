"""The `rebalance` command."""

import json
from typing import Annotated

from cyclopts import Parameter

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.run_flow import run_command
from shiftbook.errors import Exit


def rebalance(
    *,
    method: flags.Method = "evict",
    print_policy: Annotated[bool, Parameter(help="Only print a safe policy for the descheduler.")] = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Move pods, within their PDBs, until workloads are spread again."""
    if print_policy:
        from shiftbook.audit.rules.descheduler import safe_policy
        from shiftbook.render.yaml_text import to_yaml

        policy = safe_policy(target.settings().rebalance)
        print(
            json.dumps(policy, indent=2)
            if format == "json"
            else to_yaml(policy, ["For descheduler 0.34 and later."]).rstrip()
        )
        return Exit.FINE
    return run_command("rebalance", target, format, method=method, dry_run=dry_run, yes=yes, reason=reason)
