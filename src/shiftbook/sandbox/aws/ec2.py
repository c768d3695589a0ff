"""What moto lacks of EC2: capacity reservations, regional NAT gateways, and the instances of the made-up nodes."""

import uuid
from datetime import UTC, datetime

from moto.backends import get_backend

from shiftbook.sandbox import ACCOUNT, REGION
from shiftbook.sandbox.aws.catalogue import Catalogue
from shiftbook.sandbox.aws.instances import Instances
from shiftbook.sandbox.aws.protocol import Json
from shiftbook.sandbox.switches import Switches


class Ec2(Catalogue):
    def __init__(self, switches: Switches, instances: Instances, zone_ids: dict[str, str]) -> None:
        super().__init__(zone_ids)
        self._switches, self._instances = switches, instances
        self.reset()

    def reset(self) -> None:
        self.reservations: dict[str, Json] = {}
        self._regional: dict[str, list[str]] = {}  # by gateway, the zones that it was given

    def DescribeInstances(self, form: Json) -> Json:
        found = self._instances.matching(form)
        return {"Reservations": [{"OwnerId": ACCOUNT, "Instances": found}] if found else []}

    def StartInstances(self, form: Json) -> Json:
        """Starts what FIS has left stopped."""
        names = [instance["InstanceId"] for instance in self._instances.matching(form)]
        self._instances.stopped -= {*names}
        return {"StartingInstances": [{"InstanceId": name} for name in names]}

    def amend_DescribeNetworkInterfaces(self, form: Json, answer: Json) -> None:
        answer["NetworkInterfaces"] = answer.get("NetworkInterfaces", []) + self._instances.interfaces(form)

    def DescribeInstanceStatus(self, form: Json) -> Json:
        """Answers for running instances only, as AWS does."""
        status = {self._switches.failed_zone: "impaired"}
        statuses = [
            {"InstanceId": name, "AvailabilityZone": zone, "SystemStatus": {"Status": status.get(zone, "ok")}}
            for name, (zone, _) in self._instances.live.items()
            if self._instances.state(name) == "running"
        ]
        return {"InstanceStatuses": statuses}

    def DescribeSnapshots(self, form: Json) -> Json:
        """Answers with a nightly snapshot of each volume."""
        volumes = (value for key, value in form.items() if key.startswith("Filter.1.Value."))
        taken = {"State": "completed", "StartTime": datetime.now(UTC).replace(hour=0, minute=0, second=0)}
        return {"Snapshots": [{"SnapshotId": v.replace("vol-", "snap-"), "VolumeId": v, **taken} for v in volumes]}

    def CreateCapacityReservation(self, form: Json) -> Json:
        tags = [{"Key": k, "Value": form[n.replace(".Key", ".Value")]} for n, k in form.items() if n.endswith(".Key")]
        created: Json = {key: form[key] for key in ("AvailabilityZone", "InstanceType", "InstancePlatform")} | {
            "CapacityReservationId": f"cr-{uuid.uuid4().hex[:17]}",
            "TotalInstanceCount": int(form["InstanceCount"]),
            "AvailableInstanceCount": int(form["InstanceCount"]),
            "InstanceMatchCriteria": form.get("InstanceMatchCriteria", "open"),
            "Tenancy": form.get("Tenancy", "default"),
            "State": "active",
            "OwnerId": ACCOUNT,
            "Tags": tags,
            **({"EndDate": datetime.fromisoformat(form["EndDate"])} if "EndDate" in form else {}),
        }
        self.reservations[created["CapacityReservationId"]] = created
        return {"CapacityReservation": created}

    def DescribeCapacityReservations(self, form: Json) -> Json:
        named = {value for key, value in form.items() if key.startswith("CapacityReservationId.")}
        tags = [
            (name.removeprefix("tag:"), form.get(key.replace("Name", "Value.1")))
            for key, name in form.items()
            if key.endswith(".Name") and name.startswith("tag:")
        ]
        found = (one for name, one in self.reservations.items() if name in named or not named)
        return {
            "CapacityReservations": [
                one for one in found if all({"Key": k, "Value": v} in one["Tags"] for k, v in tags)
            ]
        }

    def reserved(self, terms: list[Json], zone: str, instance_type: str) -> int:
        return sum(
            found["AvailableInstanceCount"]
            for found in self.reservations.values()
            if (found["AvailabilityZone"], found["InstanceType"]) == (zone, instance_type)
            and any(
                term["id"] == found["CapacityReservationId"]
                if "id" in term
                else all({"Key": key, "Value": value} in found["Tags"] for key, value in term.get("tags", {}).items())
                for term in terms
            )
        )

    def CreateNatGateway(self, form: Json) -> Json | None:
        if form.get("AvailabilityMode") != "regional":
            return None
        backend = get_backend("ec2")[ACCOUNT][REGION]
        subnet, *_ = backend.describe_subnets(filters={"vpc-id": [form["VpcId"]]})
        created = backend.create_nat_gateway(subnet.id, "").id
        self._regional[created] = [zone for key, zone in form.items() if key.endswith(".AvailabilityZone")]
        return {"NatGateway": {"NatGatewayId": created}}

    def amend_DescribeNatGateways(self, form: Json, answer: Json) -> None:
        for gateway in answer["NatGateways"]:
            if (zones := self._regional.get(gateway["NatGatewayId"])) is not None:
                del gateway["SubnetId"]
                gateway["AvailabilityMode"] = "regional"
                gateway["AutoProvisionZones"] = "disabled" if zones else "enabled"
                gateway["NatGatewayAddresses"] = [{"AvailabilityZone": zone, "Status": "succeeded"} for zone in zones]
