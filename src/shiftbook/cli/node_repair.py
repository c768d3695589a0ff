"""The `node-repair` command. It runs a flow only to change something."""

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, EksctlFile, Format, Target, connect
from shiftbook.cli.run_flow import run_command
from shiftbook.errors import BadInput, Exit
from shiftbook.runtime import console


def node_repair(
    *,
    nodegroup: flags.NodeGroups = None,
    enable_node_repair: flags.Enable = None,
    node_repair_max_unhealthy_percentage: flags.MaxUnhealthyShare = None,
    node_repair_max_unhealthy_count: flags.MaxUnhealthyCount = None,
    node_repair_max_parallel_percentage: flags.MaxParallelShare = None,
    node_repair_max_parallel_count: flags.MaxParallelCount = None,
    config_file: EksctlFile = None,
    undo: flags.Undo = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Show or set how EKS repairs managed node groups, and what that means when a zone fails."""
    from shiftbook.inputs.eksctl import parse_config, read_config_text
    from shiftbook.upgrade.node_repair_plan import repair_flags, wanted_repair

    limits = {
        "max_unhealthy_percentage": node_repair_max_unhealthy_percentage,
        "max_unhealthy_count": node_repair_max_unhealthy_count,
        "max_parallel_percentage": node_repair_max_parallel_percentage,
        "max_parallel_count": node_repair_max_parallel_count,
    }
    settings, text = target.settings(), read_config_text(config_file) if config_file else None
    given = repair_flags(enable_node_repair, *limits.values())
    wanted = wanted_repair(given, parse_config(text) if text else None, settings.node_repair, nodegroup or ())
    if undo and (wanted.flags or text or nodegroup):
        raise BadInput("--undo steps back the whole of the last change, so it takes no configuration or --nodegroup.")
    if wanted or undo:
        asked = {"nodegroup": nodegroup, "enable": enable_node_repair, **limits, "cluster_config": text, "undo": undo}
        return run_command("node_repair", target, format, **asked, dry_run=dry_run, yes=yes, reason=reason)

    from shiftbook.clients.collect import read_cluster
    from shiftbook.clients.groups import read_groups
    from shiftbook.upgrade.node_repair_plan import plan_repair
    from shiftbook.upgrade.node_repair_report import describe_repair, repair_json

    clients = connect(settings)
    groups = read_groups(clients.aws, clients.eks, clients.name, managed_only=True)
    plan = plan_repair(read_cluster(clients.kube, settings.timing.retry), groups, wanted, clients.name)
    console.report(repair_json(groups, plan), describe_repair(plan), format == "json")
    return Exit.FINE
