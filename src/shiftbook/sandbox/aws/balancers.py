"""What moto lacks of ELB: an NLB's preconditions for zonal shift, and what target health shows."""

from typing import Any

from moto.backends import get_backend

from shiftbook.sandbox import ACCOUNT, REGION
from shiftbook.sandbox.aws.arc import Arc
from shiftbook.sandbox.aws.instances import Instances
from shiftbook.sandbox.aws.protocol import AwsError, Json
from shiftbook.sandbox.switches import Switches

_CROSS_ZONE = "load_balancing.cross_zone.enabled"


class Balancers:
    def __init__(self, switches: Switches, arc: Arc, instances: Instances, zone_ids: dict[str, str]) -> None:
        self._switches, self._arc, self._instances, self._zone_ids = switches, arc, instances, zone_ids
        # For each node port of a Service with `externalTrafficPolicy: Local`, the instances that have a Ready pod.
        self.local_ports: dict[int, set[str]] = {}

    def ModifyLoadBalancerAttributes(self, form: Json) -> None:
        wanted = {value: form[key.replace(".Key", ".Value")] for key, value in form.items() if key.endswith(".Key")}
        balancer = _backend().load_balancers.get(arn := form["LoadBalancerArn"])
        if balancer and wanted.get("zonal_shift.config.enabled") == "true" == (balancer.attrs | wanted).get(
            _CROSS_ZONE
        ):
            groups = (group for group in _backend().target_groups.values() if arn in group.load_balancer_arns)
            if any(group.attributes.get(_CROSS_ZONE) == "false" for group in groups):
                message = "Zonal shift needs cross-zone load balancing on every target group."
                raise AwsError(400, "InvalidConfigurationRequest", message)

    def amend_DescribeTargetGroupAttributes(self, form: Json, answer: Json) -> None:
        key = "target_health_state.unhealthy.connection_termination.enabled"
        if key not in [attribute["Key"] for attribute in answer["Attributes"]]:
            answer["Attributes"].append({"Key": key, "Value": "true"})

    def amend_DescribeTargetHealth(self, form: Json, answer: Json) -> None:
        group = _backend().target_groups[form["TargetGroupArn"]]
        away = {shift["awayFrom"] for arn in group.load_balancer_arns if (shift := self._arc.applied(arn))}
        for found in answer["TargetHealthDescriptions"]:
            target = found["Target"]
            if instance := self._instances.live.get(target["Id"]):
                zone = instance.zone
            else:  # ELB gives a zone only for an address
                zone = list(self._zone_ids)[int(target["Id"].split(".")[2]) // 32]  # as the subnets are cut
                target["AvailabilityZone"] = zone
            is_away = self._zone_ids[zone] in away and not self._switches.balancers_fail_open
            found["TargetHealth"] = self._health_of(target, zone, group.attributes)
            found["AdministrativeOverride"] = {"State": "zonal_shift_delegated_to_dns" if is_away else "no_override"}

    def _health_of(self, target: Json, zone: str, attributes: dict[str, str]) -> Json:
        is_instance, has_failed = target["Id"] in self._instances.live, zone == self._switches.failed_zone
        if is_instance and self._instances.state(target["Id"]) == "stopped":
            return {"State": "unused", "Reason": "Target.InvalidState"}
        has_no_pod = is_instance and target["Id"] not in self.local_ports.get(int(target["Port"]), [target["Id"]])
        if not (has_failed or has_no_pod):
            return {"State": "healthy"}
        drains = int(attributes.get("target_health_state.unhealthy.draining_interval_seconds", 0))
        return {"State": "unhealthy.draining" if drains else "unhealthy", "Reason": "Target.FailedHealthChecks"}


def _backend() -> Any:
    return get_backend("elbv2")[ACCOUNT][REGION]
