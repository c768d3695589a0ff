"""Node repair for managed node groups: what is asked for, and whether it is valid."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from shiftbook.audit.rules.repair import karpenters_repair, repair_in_an_outage
from shiftbook.changes.journal import Journal
from shiftbook.changes.repair import ConfigureRepair
from shiftbook.errors import BadInput
from shiftbook.model.eksctl import ClusterConfig
from shiftbook.model.groups import NodeGroup, Override, Repair
from shiftbook.model.objects import Objects
from shiftbook.runtime.plan import Plan, Step, UndoPlan, step_of
from shiftbook.text import listing

ALL = "*"
_LIMITS = ("maxUnhealthyNodeThreshold", "maxParallelNodesRepaired")
_ACTIONS = ("Replace", "Reboot", "NoAction")
_ACTION_ALIASES = {"Terminate": "Replace", "Restart": "Reboot"}
_CONDITIONS = (
    "AcceleratedHardwareReady",
    "ContainerRuntimeReady",
    "KernelReady",
    "NetworkingReady",
    "StorageReady",
    "Ready",
)
_MEANT = {"AcceleratedInstanceNotReady": "AcceleratedHardwareReady", "NetworkNotReady": "NetworkingReady"}


class Wanted(Struct):
    """The repair configuration that was asked for, checked, and in the API's words."""

    whole: dict[str, Repair]  # by group, or ALL
    flags: dict[str, Any]  # these override `whole`, or else a group's present configuration
    groups: Sequence[str]
    notices: list[str]
    from_a_file: bool
    cluster: str  # the cluster that the file names

    def __bool__(self) -> bool:
        return bool(self.whole or self.flags)


def repair_flags(enable: bool | None, *limits: int | None) -> dict[str, object]:
    """Returns the flags under the API's names.

    The limits are a percentage and a count of unhealthy nodes, and then the same two of parallel repairs.
    """
    keys = [f"{limit}{form}" for limit in _LIMITS for form in ("Percentage", "Count")]
    return {"enabled": enable, **dict(zip(keys, limits, strict=True))}


def wanted_repair(
    flags: Mapping[str, object],
    config: ClusterConfig | None,
    in_settings: Mapping[str, Mapping[str, object]],
    groups: Sequence[str],
) -> Wanted:
    """Returns the checked configuration from the flags, the file and the settings.

    A file outranks the settings. Flags are laid over a file, and otherwise over what is there.
    """
    notices: list[str] = []
    given = {key: value for key, value in flags.items() if value is not None}
    _checked(given, "The flags", notices)
    sources: dict[str, Mapping[str, object]] = {} if given else dict(in_settings)
    if config:
        if unmanaged := [group.name for group in config.node_groups or () if group.node_repair_config]:
            raise BadInput(f"Node repair is only for managed node groups, and {unmanaged[0]} is under nodeGroups.")
        managed = config.managed_node_groups or ()
        sources = {group.name: group.node_repair_config for group in managed if group.node_repair_config is not None}
        if not sources:
            raise BadInput("No managed node group in the ClusterConfig has a nodeRepairConfig.")
    where = "nodeRepairConfig of {}" if config else "Setting node_repair.{}"
    whole = {name: _checked(fields, where.format(name), notices) for name, fields in sources.items()}
    cluster = config.metadata.name if config else ""
    return Wanted(whole, given, groups, list(dict.fromkeys(notices)), config is not None, cluster)


def _checked(fields: Mapping[str, object], where: str, notices: list[str]) -> Repair:
    overrides = fields.get("nodeRepairConfigOverrides")
    _only_known(fields, Repair, where)
    for override in overrides if isinstance(overrides, list) else ():
        _only_known(override if isinstance(override, dict) else {}, Override, where)
    try:
        repair = msgspec.convert({key: value for key, value in fields.items() if value is not None}, Repair)
    except msgspec.ValidationError as error:
        whole = " An override needs all four of its fields." if "missing" in str(error) else ""
        raise BadInput(f"{where}: {str(error).replace('`', '').replace('$.', '')}.{whole}") from None
    values = msgspec.to_builtins(repair)
    for limit in _LIMITS:
        count, percentage = values.get(f"{limit}Count"), values.get(f"{limit}Percentage")
        if count is not None and percentage is not None:
            raise BadInput(f"{where}: give {limit} as a count or as a percentage, not both.")
        if count is not None and not 1 <= count < 2**31:
            raise BadInput(f"{where}: {limit}Count must be 1 or more, and is {count}.")
        if percentage is not None and not 1 <= percentage <= 100:
            raise BadInput(f"{where}: {limit}Percentage must be from 1 to 100, and is {percentage}.")
    for override in repair.node_repair_config_overrides:
        notices += _correct(override, where)
    return repair


def _only_known(fields: Mapping[str, object], shape: type[Struct], where: str) -> None:
    for key in (key for key in fields if key not in shape.__struct_encode_fields__):
        close = difflib.get_close_matches(str(key), shape.__struct_encode_fields__, n=1)
        raise BadInput(f"{where}: there is no field {key}" + (f" (did you mean {close[0]}?)." if close else "."))


def _correct(override: Override, where: str) -> Iterator[str]:
    action, condition = override.repair_action, override.node_monitoring_condition
    if (sent := _ACTION_ALIASES.get(action, action)) not in _ACTIONS:
        raise BadInput(f"{where}: repairAction must be Replace, Reboot or NoAction, and is {action!r}.")
    if override.min_repair_wait_time_mins < 1:
        raise BadInput(f"{where}: minRepairWaitTimeMins must be 1 or more.")
    if not (condition.strip() and override.node_unhealthy_reason.strip()):
        raise BadInput(f"{where}: an override needs all four of its fields, and one is empty.")
    if sent != action:
        override.repair_action = sent
        yield f"{action} is sent as {sent}, which is the API's word for it."
    if condition not in _CONDITIONS:
        real = f"The real one is {_MEANT[condition]}." if condition in _MEANT else f"They are {listing(_CONDITIONS)}."
        yield f"{condition} is not a condition that EKS repairs for, so this override may never match. {real}"


def plan_repair(objects: Objects, groups: list[NodeGroup], wanted: Wanted, cluster: str) -> Plan:
    current = {group.name: group.repair or Repair() for group in groups}
    named = [name for name in wanted.whole if name != ALL]
    if missing := [name for name in wanted.groups or named if name not in current]:
        problem = f"{cluster} has no managed node group {listing(missing)}. It has {listing(current) or 'none'}."
        if not wanted.groups and len(named) == 1:
            problem += " To give another group its configuration, pass --nodegroup."
        raise BadInput(problem)
    fallback = wanted.whole.get(ALL)
    if not fallback and wanted.groups and len(named) == 1 and wanted.from_a_file:
        fallback = wanted.whole[named[0]]  # a file's only group may stand for any that is named
    steps = []
    for name in wanted.groups or (named if named and ALL not in wanted.whole else current):
        before = current[name]
        after = _with_flags(wanted.whole.get(name) or fallback or before, wanted.flags)
        title, meaning = f"Node group {name}", repair_in_an_outage(objects, name, after)
        if after == before:
            steps.append(Step(name=title, skipped=f"It stays: {before}.", notes=[meaning]))
        else:
            change = ConfigureRepair(group=name, before=before, after=after)
            steps.append(Step(name=title, changes=[change], notes=[f"It was: {before}.", meaning]))
    for_another = wanted.cluster not in ("", cluster)
    elsewhere = [f"The file is for cluster {wanted.cluster}, and this is {cluster}."] if for_another else []
    return Plan(
        key="node-repair",
        title=f"Node repair in {cluster}",
        steps=steps or [Step(name="Node repair", skipped="The cluster has no managed node group.")],
        notes=[*elsewhere, *wanted.notices, *karpenters_repair(objects)],
    )


def plan_unrepair(journals: list[Journal], cluster: str) -> UndoPlan:
    """Returns the plan that undoes the last run's changes alone, so that each undo steps back once."""
    changes = [entry.change for journal in journals[:1] for entry in journal.to_undo]
    step = step_of("Undo node repair", changes, "Shiftbook has no change to node repair on record here.")
    title = f"Undo the last change to node repair in {cluster}"
    return UndoPlan(key="node-repair", title=title, steps=[step], journals=journals[:1])


def _with_flags(repair: Repair, flags: Mapping[str, Any]) -> Repair:
    replaced = tuple(limit for limit in _LIMITS if any(key.startswith(limit) for key in flags))
    kept = {key: value for key, value in msgspec.to_builtins(repair).items() if not key.startswith(replaced)}
    return msgspec.convert(kept | dict(flags), Repair)
