"""The EBS driver, and the AWS Load Balancer Controller."""

import zlib

from shiftbook.clients.kube import Json
from shiftbook.sandbox.cluster.world import ZONE, World


def provision_volumes(world: World) -> None:
    """Makes a volume for each waiting claim. Every storage class is taken to be EBS."""
    for claim in world.all("persistentvolumeclaims"):
        annotations = claim["metadata"].get("annotations", {})
        provisioner = annotations.get("volume.kubernetes.io/storage-provisioner")
        if provisioner and not claim["spec"].get("volumeName"):
            zones = list(world.account.zone_ids)
            anywhere = zones[zlib.crc32(claim["metadata"]["name"].encode()) % len(zones)]  # Immediate binding
            zone = world.zone_of_node().get(annotations.get("volume.kubernetes.io/selected-node"), anywhere)
            world.create("persistentvolumes", _volume(claim, zone))
    for volume in world.all("persistentvolumes"):
        if volume["status"].get("phase") == "Released" and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            world.delete("persistentvolumes", volume)


def _volume(claim: Json, zone: str) -> Json:
    about, spec = claim["metadata"], claim["spec"]
    in_zone = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    annotations = {"pv.kubernetes.io/provisioned-by": "ebs.csi.aws.com"}
    return {
        "metadata": {"name": f"pvc-{about['uid']}", "annotations": annotations},
        "spec": {
            "capacity": spec["resources"]["requests"],
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "storageClassName": spec.get("storageClassName", ""),
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {key: about[key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": f"vol-{about['uid'].replace('-', '')[:17]}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
        },
    }


class LoadBalancers:
    def __init__(self, world: World) -> None:
        self._world = world
        self._hostnames: dict[str, str] = {}

    def __call__(self) -> None:
        self._world.aws.balancers.local_ports = {
            port["nodePort"]: self._instances_serving(service)
            for service in self._world.all("services")
            if service["spec"].get("externalTrafficPolicy") == "Local"
            for port in service["spec"]["ports"]
            if "nodePort" in port
        }
        for service in self._world.all("services"):
            if service["spec"]["type"] == "LoadBalancer" and not service["status"]["loadBalancer"]:
                about = service["metadata"]
                name = f"k8s-{about['namespace'][:12]}-{about['name'][:15]}".rstrip("-")
                if name not in self._hostnames:
                    self._hostnames[name] = self._world.account.create_load_balancer(
                        name, self._world.switches.auto_mode
                    )
                status = {"loadBalancer": {"ingress": [{"hostname": self._hostnames[name]}]}}
                self._world.patch("services", service, {"status": status}, "/status")

    def _instances_serving(self, service: Json) -> set[str]:
        """Returns the instances that pass the Service's health check, which needs a Ready endpoint on the node."""
        owned = (one for one in self._world.all("endpointslices") if service["metadata"]["uid"] in _owners(one))
        serving = {e["nodeName"] for one in owned for e in one.get("endpoints") or () if e["conditions"]["ready"]}
        nodes = (node for node in self._world.all("nodes") if node["metadata"]["name"] in serving)
        return {node["spec"].get("providerID", "").rpartition("/")[2] for node in nodes}


def _owners(found: Json) -> list[str]:
    return [owner["uid"] for owner in found["metadata"].get("ownerReferences", [])]
