"""Reservations, NAT gateways and VPC endpoints, read from the sandbox's account."""

from datetime import UTC, datetime, timedelta

from shiftbook.capacity.manifests import reservation_tags
from shiftbook.sandbox import CLUSTER
from support.account import findings, subnets
from support.bench import ZONE_A, ZONE_B
from support.drills import deploy

INSURANCE = ("capacity", "--option", "launch-insurance", "--workload", "shop/checkout", "--format", "json")


def test_only_a_reservation_that_would_give_an_instance_counts_as_held(bench):
    def reserve(as_it_stands=None, **given):
        usual = {"InstanceType": wanted["instance_type"], "InstancePlatform": "Linux/UNIX", "InstanceCount": 1}
        created = bench.client("ec2").create_capacity_reservation(
            **usual | given,
            AvailabilityZone=ZONE_A,
            InstanceMatchCriteria="targeted",
            TagSpecifications=[{"ResourceType": "capacity-reservation", "Tags": tags}],
        )["CapacityReservation"]["CapacityReservationId"]
        bench.sandbox.control("reservation", CapacityReservationId=created, **as_it_stands or {})
        return created

    deploy(bench, "checkout", 1)
    wanted = bench.run(*INSURANCE).json["reservations"][0]
    tags = [{"Key": key, "Value": value} for key, value in reservation_tags(CLUSTER).items()]
    unfit = {
        reserve({"AvailableInstanceCount": 0}): "used up",
        reserve({"Interruptible": True}): "interruptible",
        reserve({"ReservationType": "capacity-block"}): "Capacity Block",
        reserve(EndDateType="limited", EndDate=datetime.now(UTC) + timedelta(days=2)): "ends",
        reserve(InstancePlatform="Windows"): "Windows",
    }
    sound = reserve(EndDateType="limited", EndDate=datetime.now(UTC) + timedelta(days=200))
    assert bench.run(*INSURANCE).json["reservations"][0]["held"] == 1

    node_class = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses/default"
    bench.patch(node_class, {"spec": {"capacityReservationSelectorTerms": [{"id": one} for one in (*unfit, sound)]}})
    bench.callback(bench.patch, node_class, {"spec": {"capacityReservationSelectorTerms": None}})
    said = {name: finding["message"] for (_, name), finding in findings(bench, "reservation-unusable").items()}
    assert [word in said[name] for name, word in unfit.items()] == [True] * len(unfit)


def test_a_regional_nat_gateway_and_an_endpoint_in_one_zone_are_found(bench):
    ec2, (subnet, *others) = bench.client("ec2"), subnets(bench)
    vpc = bench.eks.describe_cluster(name=CLUSTER)["cluster"]["resourcesVpcConfig"]["vpcId"]
    gateway = ec2.create_nat_gateway(
        VpcId=vpc, AvailabilityMode="regional", AvailabilityZoneAddresses=[{"AvailabilityZone": ZONE_B}]
    )["NatGateway"]["NatGatewayId"]
    (table,) = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [vpc]}])["RouteTables"]
    route = {"RouteTableId": table["RouteTableId"], "DestinationCidrBlock": "0.0.0.0/0"}
    ec2.create_route(**route, NatGatewayId=gateway)
    bench.callback(ec2.delete_route, **route)
    endpoints = {}
    for service, where in {"ecr.dkr": [subnet], "sts": [subnet, *others]}.items():
        endpoints[service] = ec2.create_vpc_endpoint(
            VpcId=vpc, VpcEndpointType="Interface", ServiceName=f"com.amazonaws.us-west-2.{service}", SubnetIds=where
        )["VpcEndpoint"]["VpcEndpointId"]
    bench.callback(ec2.delete_vpc_endpoints, VpcEndpointIds=list(endpoints.values()))

    found = findings(bench, "shared-nat", "endpoint-single-zone")
    assert {key: finding["zones"] for key, finding in found.items()} == {
        ("shared-nat", gateway): [ZONE_B],
        ("endpoint-single-zone", endpoints["ecr.dkr"]): [ZONE_A],
    }
