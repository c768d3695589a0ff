"""The kinds of resource that ARC shifts apart from the cluster. All that differs between them is in this table."""

from typing import Literal, NamedTuple

from shiftbook.model.needs import Iam, Needs

ALL = "*"  # in a list of the settings: also those that are not tagged as the cluster's own


class ShiftableKind(NamedTuple):
    noun: str
    audit_kind: str  # the `kind` of a finding about one
    setting: Literal["load_balancers", "auto_scaling_groups"]
    client: Literal["balancers", "scaling"]  # the attribute of `Clients` that finds and registers them
    arn_pattern: str  # the end of an ARN, with {} for the name
    owner_tags: tuple[tuple[str, str], ...]  # any one marks it as a cluster's own, with {} for the cluster's name
    needs_to_read: Needs
    needs_to_register: Iam
    takes_traffic: bool
    if_left: str  # what happens if it is not shifted, with {} for the zone

    @property
    def service(self) -> str:
        return self.needs_to_register.service

    def tags_of(self, cluster: str) -> dict[str, str]:
        return {key.format(cluster): value.format(cluster) for key, value in self.owner_tags}

    def is_owned_by(self, cluster: str, tags: dict[str, str]) -> bool:
        return bool(self.tags_of(cluster).items() & tags.items())

    def name_in(self, arn: str) -> str:
        parts = arn.split(":", 5)[-1].split("/", self.arn_pattern.count("/"))
        position = self.arn_pattern.split("/").index("{}")
        return parts[min(position, len(parts) - 1)]


_OWNED = ("kubernetes.io/cluster/{}", "owned")

LOAD_BALANCER = ShiftableKind(
    noun="load balancer",
    audit_kind="LoadBalancer",
    setting="load_balancers",
    client="balancers",
    arn_pattern="loadbalancer/*/{}/*",
    # Those of the AWS Load Balancer Controller, of Auto Mode, and of Kubernetes' own service controller.
    owner_tags=(("elbv2.k8s.aws/cluster", "{}"), ("eks:eks-cluster-name", "{}"), _OWNED),
    needs_to_read=(
        Iam("elasticloadbalancing", "DescribeLoadBalancerAttributes DescribeLoadBalancers DescribeTags"),
        Iam("elasticloadbalancing", "DescribeTargetGroupAttributes DescribeTargetGroups DescribeTargetHealth"),
    ),
    needs_to_register=Iam("elasticloadbalancing", "ModifyLoadBalancerAttributes", "load balancers"),
    takes_traffic=True,
    if_left="Clients still reach it in {}.",
)
SCALING_GROUP = ShiftableKind(
    noun="Auto Scaling group",
    audit_kind="AutoScalingGroup",
    setting="auto_scaling_groups",
    client="scaling",
    arn_pattern="autoScalingGroup:*:autoScalingGroupName/{}",
    owner_tags=(_OWNED,),
    needs_to_read=(Iam("autoscaling", "DescribeAutoScalingGroups"),),
    needs_to_register=Iam("autoscaling", "UpdateAutoScalingGroup", "scaling groups"),
    takes_traffic=False,
    if_left="It may still launch instances in {}.",
)
# They leave a zone in this order, and return in the reverse, so that the zone has instances before it has traffic.
SHIFTABLE_KINDS = (LOAD_BALANCER, SCALING_GROUP)


def kind_of_arn(arn: str) -> ShiftableKind | None:
    """Returns None for a cluster, and for anything else that is not in the table."""
    return next((kind for kind in SHIFTABLE_KINDS if arn.split(":")[2:3] == [kind.service]), None)


def takes_traffic(arn: str) -> bool:
    kind = kind_of_arn(arn)
    return kind is not None and kind.takes_traffic


def return_order(arn: str) -> int:
    kind = kind_of_arn(arn)
    return -SHIFTABLE_KINDS.index(kind) if kind else 0
