"""Capacity, upgrades and node repair. Each reads by itself, and runs a flow only to change something."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from shiftbook import clock, flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target, connect
from shiftbook.cli.output import write_files
from shiftbook.cli.run_flow import run_command
from shiftbook.cli.source import Context, Exclude, From, read
from shiftbook.errors import BadInput, Exit
from shiftbook.runtime import console

File = Annotated[Path | None, Parameter(name=["--config-file", "-f"], help="An eksctl ClusterConfig.")]


def capacity(
    *,
    option: flags.Option = "warm-seats",
    peak: flags.Peak = None,
    workload: flags.Workloads = None,
    instance_type: flags.InstanceType = None,
    output: Annotated[Path | None, Parameter(alias="-o", help="Write the manifests into this folder.")] = None,
    apply: flags.Apply = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    paths: From = None,
    exclude: Exclude = None,
    context: Context = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Work out what is missing without a zone, and print manifests that would provide it."""
    from shiftbook.capacity.calculation import Request, plan_capacity
    from shiftbook.capacity.report import as_files, as_stream, capacity_json, describe_capacity
    from shiftbook.forecast.manifest_placement import ready_to_forecast

    if apply and (paths or context or output):
        raise BadInput("--apply works on the settings' cluster, so it takes no --from, --context or --output.")
    if apply:
        asked = {"option": option, "peak": peak, "workload": workload, "instance_type": instance_type}
        return run_command("capacity", target, format, **asked, apply=True, dry_run=dry_run, yes=yes, reason=reason)

    settings = target.settings()
    objects = ready_to_forecast(read(paths, exclude, context, settings))
    found = plan_capacity(objects, settings, Request(option, peak or (), workload or (), instance_type))
    found.notes += objects.notes + [f"Not counted: {one.subject.key}. {one.why}" for one in objects.not_judged]
    if output and (files := as_files(found)):
        write_files(files, output)
    if format == "json" or output or not found.manifests:
        console.report(capacity_json(found), describe_capacity(found), format == "json")
    else:
        console.show(describe_capacity(found))
        console.print_bytes([as_stream(found).encode()])
    if output:
        console.tell(f"Wrote {len(files)} files to {output}." if files else "There is nothing to write.")
    return Exit.FINE


def upgrade_check(
    *,
    replace: flags.ReplacedGroups = None,
    zones: flags.Zones = None,
    config_file: File = None,
    plan: Annotated[Path | None, Parameter(help="A Terraform plan, from `terraform show -json`.")] = None,
    paths: From = None,
    exclude: Exclude = None,
    context: Context = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Find pods that would have no node in their volume's zone once nodes are replaced."""
    from shiftbook.forecast.manifest_placement import ready_to_forecast
    from shiftbook.inputs.eksctl import parse_config, read_config_text
    from shiftbook.inputs.terraform import read_plan
    from shiftbook.upgrade.check import check_upgrade
    from shiftbook.upgrade.report import describe_upgrade

    settings, config = target.settings(), parse_config(read_config_text(config_file)) if config_file else None
    planned = read_plan(plan) if plan else None
    objects = ready_to_forecast(read(paths, exclude, context, settings, with_groups=True))
    found = check_upgrade(objects, settings, replace or (), zones or (), config, clock.now(), planned)
    console.report(found, describe_upgrade(found), format == "json")
    return found.exit_code


def node_repair(
    *,
    nodegroup: flags.NodeGroups = None,
    enable_node_repair: flags.Enable = None,
    node_repair_max_unhealthy_percentage: flags.MaxUnhealthyShare = None,
    node_repair_max_unhealthy_count: flags.MaxUnhealthyCount = None,
    node_repair_max_parallel_percentage: flags.MaxParallelShare = None,
    node_repair_max_parallel_count: flags.MaxParallelCount = None,
    config_file: File = None,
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
    from shiftbook.render.document import Document, Rows, Styled, Table
    from shiftbook.upgrade.node_repair_plan import plan_repair

    clients = connect(settings)
    groups = read_groups(clients.aws, clients.eks, clients.name, managed_only=True)
    plan = plan_repair(read_cluster(clients.kube, settings.timing.retry), groups, wanted, clients.name)
    notes = [note for step in plan.steps for note in step.notes] + plan.notes
    shown = {"schema": 1, "node_groups": {group.name: group.repair for group in groups}, "notes": notes}
    rows: Rows = [[step.name, " ".join([step.skipped.removeprefix("It stays: "), *step.notes])] for step in plan.steps]
    document: Document = [Table(["", "Repair"], rows), *map(Styled, plan.notes)]
    console.report(shown, document, format == "json")
    return Exit.FINE
