"""One EKS cluster: its description and its registration with ARC."""

from shiftbook.clients.aws import Aws
from shiftbook.errors import ApiError
from shiftbook.model.aws import Cluster


class Eks:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws, self._name = aws, name

    def describe(self) -> Cluster:
        found = self._aws.eks.describe_cluster(name=self._name)["cluster"]
        return Cluster(
            name=found["name"],
            arn=found["arn"],
            status=found["status"],
            version=found["version"],
            endpoint=found.get("endpoint", ""),
            certificate=found.get("certificateAuthority", {}).get("data", ""),
            registered=found.get("zonalShiftConfig", {}).get("enabled", False),
            auto_mode=found.get("computeConfig", {}).get("enabled", False),
            vpc=found.get("resourcesVpcConfig", {}).get("vpcId", ""),
            subnets=found.get("resourcesVpcConfig", {}).get("subnetIds", []),
        )

    def start_registration(self, enabled: bool) -> str:
        answer = self._aws.eks.update_cluster_config(name=self._name, zonalShiftConfig={"enabled": enabled})
        return answer["update"]["id"]

    def registrations_in_progress(self) -> list[str]:
        pages = self._aws.eks.get_paginator("list_updates").paginate(name=self._name)
        updates = [
            self._aws.eks.describe_update(name=self._name, updateId=update_id)["update"]
            for page in pages
            for update_id in page["updateIds"]
        ]
        return [
            update["id"]
            for update in updates
            if update["type"] == "ZonalShiftConfigUpdate" and update["status"] == "InProgress"
        ]

    def update_finished(self, update_id: str) -> bool:
        update = self._aws.eks.describe_update(name=self._name, updateId=update_id)["update"]
        if update["status"] in ("Failed", "Cancelled"):
            errors = "; ".join(error.get("errorMessage", "") for error in update.get("errors", []))
            raise ApiError(f"EKS update {update_id} ended as {update['status']}: {errors or 'no reason'}.")
        return update["status"] == "Successful"

    def node_groups_changing(self) -> dict[str, str]:
        pages = self._aws.eks.get_paginator("list_nodegroups").paginate(clusterName=self._name)
        names = [name for page in pages for name in page["nodegroups"]]
        found = (self._aws.eks.describe_nodegroup(clusterName=self._name, nodegroupName=n)["nodegroup"] for n in names)
        return {g["nodegroupName"]: g["status"] for g in found if g["status"] in ("CREATING", "UPDATING", "DELETING")}

    def pod_identity_role(self, namespace: str, service_account: str) -> str | None:
        found = self._aws.eks.list_pod_identity_associations(
            clusterName=self._name, namespace=namespace, serviceAccount=service_account
        )["associations"]
        if not found:
            return None
        association = self._aws.eks.describe_pod_identity_association(
            clusterName=self._name, associationId=found[0]["associationId"]
        )["association"]
        return association.get("targetRoleArn") or association["roleArn"]
