"""What moto lacks of ELB: an NLB's preconditions for zonal shift, and what target health shows of a shift."""

from typing import Any

from moto.backends import get_backend

from shiftbook.sandbox import ACCOUNT, REGION
from shiftbook.sandbox.aws.arc import Arc
from shiftbook.sandbox.aws.protocol import AwsError, Json
from shiftbook.sandbox.switches import Switches

_CROSS_ZONE = "load_balancing.cross_zone.enabled"


class Balancers:
    def __init__(self, switches: Switches, arc: Arc, zone_ids: dict[str, str]) -> None:
        self._switches, self._arc, self._zone_ids = switches, arc, zone_ids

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
        arns = _backend().target_groups[form["TargetGroupArn"]].load_balancer_arns
        away = {shift["awayFrom"] for arn in arns if (shift := self._arc.applied(arn))}
        for found in answer["TargetHealthDescriptions"]:
            zone = list(self._zone_ids)[int(found["Target"]["Id"].split(".")[2]) // 32]  # as the subnets are cut
            is_away = self._zone_ids[zone] in away and not self._switches.balancers_fail_open
            found["Target"]["AvailabilityZone"] = zone
            found["TargetHealth"] = {"State": "unhealthy" if zone == self._switches.failed_zone else "healthy"}
            found["AdministrativeOverride"] = {"State": "zonal_shift_delegated_to_dns" if is_away else "no_override"}


def _backend() -> Any:
    return get_backend("elbv2")[ACCOUNT][REGION]
