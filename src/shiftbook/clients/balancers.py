"""The ALBs and NLBs in front of a cluster."""

from collections.abc import Mapping
from typing import Any

from shiftbook.clients.arc import Arc
from shiftbook.clients.aws import Aws
from shiftbook.errors import BadInput
from shiftbook.model.aws import LoadBalancer

ALL = "*"
_ATTRIBUTE = "zonal_shift.config.enabled"
_TAGS_PER_CALL = 20


class Balancers:
    def __init__(self, aws: Aws, arc: Arc) -> None:
        self._aws, self._arc = aws, arc

    def find(self, wanted: list[str], cluster: str, hostnames: set[str]) -> list[LoadBalancer]:
        """Those named in `wanted`. With ALL, also those tagged for the cluster or known to it by hostname."""
        pages = self._aws.elb.get_paginator("describe_load_balancers").paginate()
        listed = (found for page in pages for found in page["LoadBalancers"])
        everyone = {found["LoadBalancerArn"]: found for found in listed if found["Type"] in ("application", "network")}
        chosen = set()
        for name in set(wanted) - {ALL}:
            named = {arn for arn, found in everyone.items() if name in (arn, found["LoadBalancerName"])}
            if not named:
                raise BadInput(f"Setting load_balancers: {self._aws.region} has no ALB or NLB {name!r}.")
            chosen |= named
        if ALL in wanted:
            chosen |= {arn for arn, found in everyone.items() if found["DNSName"].lower() in hostnames}
            chosen |= self._tagged_for(cluster, list(everyone))
        return [self._describe(everyone[arn]) for arn in sorted(chosen)]

    def known_to_arc(self, wanted: list[str], cluster: str) -> tuple[dict[str, list[str]], list[str]]:
        """Those in `wanted`, with their zones, and the names that ARC does not know. Only ALL needs more than ARC."""
        known = {arn: zones for arn, zones in self._arc.resources().items() if ":loadbalancer/" in arn}
        names = {arn: {arn, arn.split("/")[-2]} for arn in known}
        chosen = {arn for arn in known if names[arn].intersection(wanted)}
        if ALL in wanted:
            chosen |= self._tagged_for(cluster, list(known))
        return {arn: known[arn] for arn in sorted(chosen)}, sorted(set(wanted).difference([ALL], *names.values()))

    def is_registered(self, arn: str) -> bool:
        attributes = self._aws.elb.describe_load_balancer_attributes(LoadBalancerArn=arn)["Attributes"]
        return {"Key": _ATTRIBUTE, "Value": "true"} in attributes

    def set_registered(self, arn: str, enabled: bool) -> None:
        self._aws.elb.modify_load_balancer_attributes(
            LoadBalancerArn=arn, Attributes=[{"Key": _ATTRIBUTE, "Value": str(enabled).lower()}]
        )

    def _tagged_for(self, cluster: str, arns: list[str]) -> set[str]:
        batches = (arns[start : start + _TAGS_PER_CALL] for start in range(0, len(arns), _TAGS_PER_CALL))
        answers = (self._aws.elb.describe_tags(ResourceArns=batch)["TagDescriptions"] for batch in batches)
        ours = {"Key": "elbv2.k8s.aws/cluster", "Value": cluster}
        return {found["ResourceArn"] for answer in answers for found in answer if ours in found["Tags"]}

    def _describe(self, found: Mapping[str, Any]) -> LoadBalancer:
        arn = found["LoadBalancerArn"]
        registered = self.is_registered(arn)
        return LoadBalancer(
            name=found["LoadBalancerName"],
            arn=arn,
            type="ALB" if found["Type"] == "application" else "NLB",
            zones=sorted(zone["ZoneName"] for zone in found["AvailabilityZones"]),
            registered=registered,
            shifts=self._arc.active_shifts(arn) if registered else [],
        )
