"""Reads the node groups in the output of `terraform show -json PLAN`, or OpenTofu's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from shiftbook.errors import BadInput
from shiftbook.inputs.manifests import at, one_document, plainly
from shiftbook.model.groups import EFFECTS, labels_in_tags, taints_in_tags
from shiftbook.model.podspec import Taint
from shiftbook.model.terraform import GroupChange, Shape, TerraformPlan

Json = dict[str, Any]
_HOW = "Make one with: terraform plan -out tfplan && terraform show -json tfplan > plan.json"
_KINDS: dict[str, Literal["managed", "self-managed"]] = {
    "aws_eks_node_group": "managed",
    "aws_autoscaling_group": "self-managed",
}
_CLUSTER_TAG = "kubernetes.io/cluster/"


class _Change(Struct):
    actions: list[str]
    before: Json | None = None
    after: Json | None = None
    after_unknown: Json | bool | None = None


class _Resource(Struct):
    address: str
    type: str
    change: _Change
    mode: str = "managed"


class _Deferred(Struct):
    resource_change: _Resource


class _Plan(Struct):
    format_version: str
    planned_values: Json | None = None
    resource_changes: list[_Resource] | None = None
    deferred_changes: list[_Deferred] = []
    prior_state: Json | None = None
    errored: bool = False


def read_plan(path: Path) -> TerraformPlan:
    body = one_document(path, _HOW)
    try:
        plan = msgspec.convert(body, _Plan)
        if plan.format_version.partition(".")[0] not in ("0", "1"):
            raise BadInput(f"{path} is of Terraform's format {plan.format_version}, so it needs a newer Shiftbook.")
        if plan.planned_values is None and plan.resource_changes is None:
            raise BadInput(f"{path} is Terraform's state, and not a plan. {_HOW}")
        if plan.errored:
            raise BadInput(f"{path} is of a plan that failed, so it may lack changes. {_HOW}")
        resources = (plan.resource_changes or []) + [one.resource_change for one in plan.deferred_changes]
        groups = [_group(one) for one in resources if one.type in _KINDS and one.mode == "managed"]
        return TerraformPlan(groups, dict(_subnets(resources, at(plan.prior_state, "values.root_module"))))
    except (msgspec.ValidationError, AttributeError, LookupError, TypeError, RecursionError) as error:
        raise BadInput(f"{path} is not a Terraform plan that can be read: {plainly(error)}. {_HOW}") from None


def _group(resource: _Resource) -> GroupChange:
    change, kind = resource.change, _KINDS[resource.type]
    before = _shape(kind, change.before, {}) if change.before else None
    if change.actions == ["forget"]:  # the group stays as it is
        return GroupChange(resource.address, kind, before, before)
    after = None if change.actions == ["delete"] else _shape(kind, change.after or {}, change.after_unknown or {})
    return GroupChange(resource.address, kind, None if "forget" in change.actions else before, after)


def _shape(kind: str, values: Json, unknown: Json | bool) -> Shape:
    def known(path: str, default: Any) -> Any:
        """Returns the value at a path, or None if it is unknown until apply.

        Terraform writes a block as a list of one.
        """
        value: Any = values
        doubt: Any = unknown
        for key in path.split("."):
            value, doubt = (part[0] if isinstance(part, list) and part else part for part in (value, doubt))
            value, doubt = at(value, key), doubt is True or at(doubt, key)
        return None if _has_unknown(doubt) else default if value is None else value

    template = [known(f"launch_template.{key}", "") for key in ("id", "version")]
    if kind == "managed":
        taints = known("taint", [])
        fields = {
            "name": known("node_group_name", None),
            "cluster": known("cluster_name", None),
            "subnets": known("subnet_ids", None),
            "minimum": known("scaling_config.min_size", None),
            "size": known("scaling_config.desired_size", None),
            "labels": known("labels", {}),
            "taints": taints and [Taint(t["key"], EFFECTS[t["effect"]], t.get("value") or "") for t in taints],
        }
    else:
        listed = known("tag", [])
        tags = None if listed is None else {tag["key"]: tag["value"] for tag in listed}
        clusters = (key.removeprefix(_CLUSTER_TAG) for key in tags or () if key.startswith(_CLUSTER_TAG))
        subnets = known("vpc_zone_identifier", [])  # Terraform works out either of these from the other
        template += [
            known(path, "") and str(values.get(path)) for path in ("mixed_instances_policy", "launch_configuration")
        ]
        fields = {
            "name": (tags or {}).get("alpha.eksctl.io/nodegroup-name") or known("name", None),
            "cluster": None if tags is None else next(clusters, ""),
            "subnets": subnets or known("availability_zones", None),
            "minimum": known("min_size", None),
            "size": known("desired_capacity", None),
            "labels": None if tags is None else labels_in_tags(tags),
            "taints": None if tags is None else taints_in_tags(tags),
        }
    fields["launch_template"] = None if None in template else " ".join(map(str, filter(None, template)))
    fields |= {"instance_types": known("instance_types", [])} | {
        key: known(key, "") for key in ("ami_type", "capacity_type")
    }
    return msgspec.convert(msgspec.to_builtins(fields), Shape)


def _has_unknown(marks: object) -> bool:
    inner = marks.values() if isinstance(marks, dict) else marks if isinstance(marks, list) else ()
    return marks is True or any(map(_has_unknown, inner))


def _subnets(resources: list[_Resource], state: Json | None) -> Iterator[tuple[str, str]]:
    found = [side for one in resources if one.type == "aws_subnet" for side in (one.change.before, one.change.after)]
    modules = [state] if state else []
    for module in modules:  # data sources that have been read appear in the state alone
        found += [one.get("values") for one in module.get("resources", []) if one.get("type") == "aws_subnet"]
        modules += module.get("child_modules", [])
    for subnet in (subnet for subnet in found if subnet and subnet.get("id") and subnet.get("availability_zone")):
        yield subnet["id"], subnet["availability_zone"]
