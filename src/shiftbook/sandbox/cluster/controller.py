"""How Karpenter's controller starts: with the setting on, it panics unless ARC answers it."""

from shiftbook.clients.kube import Json
from shiftbook.sandbox import CLUSTER_ARN
from shiftbook.sandbox.aws.account import decide
from shiftbook.sandbox.cluster.world import World, labels


def is_controller(pod: Json) -> bool:
    return labels(pod).get("app.kubernetes.io/name") == "karpenter"


def follows_shifts(pod: Json) -> bool:
    container = pod["spec"]["containers"][0]
    variable = {"name": "ENABLE_ZONAL_SHIFT", "value": "true"}
    return variable in container.get("env", []) or "--enable-zonal-shift" in container.get("args", [])


def role_of(world: World, pod: Json) -> str:
    namespace, name = pod["metadata"]["namespace"], pod["spec"].get("serviceAccountName", "default")
    account = world.named("serviceaccounts", name, namespace) or {"metadata": {}}
    role = account["metadata"].get("annotations", {}).get("eks.amazonaws.com/role-arn")
    with world.aws.state:
        return str(role or world.aws.eks.pod_identity_role(namespace, name) or "")


def would_crash(world: World, pod: Json) -> bool:
    if not (is_controller(pod) and follows_shifts(pod)):
        return False
    role = role_of(world, pod)
    with world.aws.state:
        context = {"arc-zonal-shift:ResourceIdentifier": CLUSTER_ARN}
        return (
            world.switches.karpenter_crashes
            or not world.aws.arc.knows(CLUSTER_ARN)
            or decide(role, "eks:DescribeCluster", CLUSTER_ARN, {}) != "allowed"
            or decide(role, "arc-zonal-shift:GetManagedResource", "*", context) != "allowed"
        )
