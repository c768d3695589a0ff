"""Karpenter's controller, in any namespace, and its zonal shift setting."""

import msgspec

from shiftbook.clients.eks import Eks
from shiftbook.clients.iam import IamClient
from shiftbook.clients.kube import STRATEGIC, Json, Kube, path_to
from shiftbook.clients.managers import Managers
from shiftbook.errors import Denied, NotFound, Refused, Unchecked
from shiftbook.model.karpenter import SETTING, Karpenter, controller_in, describe_controller, setting_in, variable_in
from shiftbook.model.kube import Deployment, Pod, Ref
from shiftbook.model.labels import APP_NAME

_SELECTOR = f"{APP_NAME}=karpenter"


class KarpenterApi:
    def __init__(self, kube: Kube, eks: Eks, iam: IamClient) -> None:
        self._kube, self._eks, self._iam = kube, eks, iam

    def discover(self, cluster_arn: str, role: str | None) -> Karpenter | None:
        if (raw := find_controller(self._kube)) is None:
            return None
        karpenter = describe_controller(raw, self._kube.config_map)
        karpenter.manager = Managers(self._kube).of(msgspec.convert(raw, Deployment))
        try:
            karpenter.role = role or self._role(karpenter.deployment.namespace, raw["spec"]["template"]["spec"])
            if karpenter.role:
                denials = self._iam.denied_to_karpenter(karpenter.role, cluster_arn)
                karpenter.missing_actions = [denial.action for denial in denials]
                karpenter.denied_by_scp = [denial.action for denial in denials if denial.by_scp]
        except (Denied, NotFound) as error:
            karpenter.role_problem = str(error)
        except Unchecked as error:
            karpenter.role_problem = str(error)
            karpenter.iam = "in doubt" if error.reason == Unchecked.IN_DOUBT else "unreachable"
        return karpenter

    def may_be_on(self) -> bool:
        """Returns whether a running controller, or the next one to start, needs ARC to know the cluster."""
        specs = [(d["metadata"]["namespace"], d["spec"]["template"]["spec"]) for d in _deployments(self._kube)]
        pods, _ = self._kube.listing(path_to(Pod), dict, labelSelector=_SELECTOR)
        specs += [(p["metadata"]["namespace"], p["spec"]) for p in pods if msgspec.convert(p, Pod).active]
        return any(setting_in(namespace, spec, self._kube.config_map) != "off" for namespace, spec in specs)

    def variable(self, deployment: Ref) -> str | None:
        raw = self._kube.send("GET", path_to(Deployment, deployment.namespace, deployment.name))
        variable = variable_in(controller_in(raw["spec"]["template"]["spec"]), SETTING)
        return str(variable.get("value", variable.get("valueFrom", ""))) if variable else None

    def set_variable(self, deployment: Ref, container: str, value: str | None) -> None:
        variable = {"name": SETTING} | ({"$patch": "delete"} if value is None else {"value": value})
        patch = {"spec": {"template": {"spec": {"containers": [{"name": container, "env": [variable]}]}}}}
        self._kube.send("PATCH", path_to(Deployment, deployment.namespace, deployment.name), patch, STRATEGIC)

    def _role(self, namespace: str, pod_spec: Json) -> str | None:
        # In the order of the AWS SDK's credential chain: web identity, then Pod Identity.
        name = pod_spec.get("serviceAccountName", "default")
        account = self._kube.find(f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}") or {}
        role: str | None = variable_in(controller_in(pod_spec), "AWS_ROLE_ARN").get("value")
        role = role or account.get("metadata", {}).get("annotations", {}).get("eks.amazonaws.com/role-arn")
        return role or self._eks.pod_identity_role(namespace, name)


def find_controller(kube: Kube) -> Json | None:
    found = _deployments(kube)
    if len(found) > 1:
        names = ", ".join(str(msgspec.convert(raw, Deployment).ref) for raw in found)
        raise Refused(f"More than one Deployment is labelled {_SELECTOR}: {names}.")
    return found[0] if found else None


def _deployments(kube: Kube) -> list[Json]:
    return kube.listing(path_to(Deployment), dict, labelSelector=_SELECTOR)[0]
