"""A NodeClaim for each of Karpenter's nodes. Deleting one, or its NodePool, takes the node away."""

from shiftbook.clients.kube import Json
from shiftbook.sandbox.cluster.world import World, labels

POOL = "karpenter.sh/nodepool"
_AT_A_TIME = 20  # so that a large copy does not hold up the other stand-ins


class NodeClaims:
    def __init__(self, world: World) -> None:
        self._world = world
        self._claimed: set[str] = set()  # the uids of the nodes whose claim has been seen
        self._removed: set[str] = set()

    def remove(self, node: Json) -> None:
        self._world.delete("nodes", node)
        self._removed.add(node["metadata"]["name"])

    def __call__(self) -> None:
        world = self._world
        pools = {pool["metadata"]["name"]: pool for pool in world.all("nodepools")}
        claims = {claim.get("status", {}).get("nodeName"): claim for claim in world.all("nodeclaims")}
        unclaimed = []
        for node in world.all("nodes"):
            if claims.pop(node["metadata"]["name"], None):
                self._claimed.add(node["metadata"]["uid"])
            elif node["metadata"]["uid"] in self._claimed:
                self.remove(node)
            elif pool := pools.get(labels(node).get(POOL, "")):
                unclaimed.append(_claim_for(node, pool))
        for claim in unclaimed[:_AT_A_TIME]:
            world.create("nodeclaims", claim)
        for claim in claims.values():
            world.delete("nodeclaims", claim)
        self._drain()

    def _drain(self) -> None:
        """Deletes the node's pods, as Karpenter would have. Kubernetes would leave them for a minute."""
        gone = self._removed - self._world.zone_of_node().keys()
        for pod in self._world.all("pods"):
            if pod["spec"].get("nodeName") in gone:
                self._world.delete("pods", pod)


def _claim_for(node: Json, pool: Json) -> Json:
    name, api = pool["metadata"]["name"], "karpenter.sh/v1"
    owner = {"apiVersion": api, "kind": "NodePool", "name": name, "uid": pool["metadata"]["uid"]}
    about = {"name": f"{name}-{node['metadata']['uid'][:8]}", "labels": labels(node), "ownerReferences": [owner]}
    status = {"nodeName": node["metadata"]["name"], "providerID": node["spec"].get("providerID", "")}
    spec = pool["spec"].get("template", {}).get("spec", {})
    return {"apiVersion": api, "kind": "NodeClaim", "metadata": about, "spec": spec, "status": status}
