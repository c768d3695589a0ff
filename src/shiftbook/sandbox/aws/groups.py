"""An Auto Scaling group's zonal shift policy, which moto accepts and forgets."""

from moto.backends import get_backend

from shiftbook.sandbox import ACCOUNT, REGION
from shiftbook.sandbox.aws.protocol import AwsError, Json

_POLICY = "AvailabilityZoneImpairmentPolicy"


class ScalingGroups:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._policies: dict[str, Json] = {}  # by ARN

    def registered(self) -> list[str]:
        return [arn for arn, policy in self._policies.items() if policy["ZonalShiftEnabled"]]

    def UpdateAutoScalingGroup(self, form: Json) -> Json | None:
        groups = get_backend("autoscaling")[ACCOUNT][REGION].autoscaling_groups
        if f"{_POLICY}.ZonalShiftEnabled" not in form or not (group := groups.get(form["AutoScalingGroupName"])):
            return None
        enabled, behaviour = form[f"{_POLICY}.ZonalShiftEnabled"] == "true", "ImpairedZoneHealthCheckBehavior"
        if f"{_POLICY}.{behaviour}" not in form:
            raise AwsError(400, "ValidationError", f"{behaviour} is required.")
        if not enabled and group.arn not in self.registered():
            raise AwsError(400, "ValidationError", "Zonal shift is not enabled.")
        if enabled and group.target_group_arns and form.get("SkipZonalShiftValidation") != "true":
            raise AwsError(400, "ValidationError", "Its load balancer has cross-zone load balancing off.")
        self._policies[group.arn] = {"ZonalShiftEnabled": enabled, behaviour: form[f"{_POLICY}.{behaviour}"]}
        return {}

    def amend_DescribeAutoScalingGroups(self, form: Json, answer: Json) -> None:
        for group in answer["AutoScalingGroups"]:
            if policy := self._policies.get(group["AutoScalingGroupARN"]):
                group[_POLICY] = policy
