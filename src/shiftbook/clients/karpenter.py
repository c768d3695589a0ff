"""Finds Karpenter's controller in any namespace, and reads and writes its zonal shift setting."""

import msgspec

from shiftbook.clients.eks import Eks
from shiftbook.clients.iam import Iam
from shiftbook.clients.kube import STRATEGIC, Json, Kube, path_to
from shiftbook.clients.managers import manager_of
from shiftbook.errors import Denied, NotFound, Refused
from shiftbook.model.karpenter import SETTING, Karpenter, Setting, flag_in, is_true, version_in
from shiftbook.model.kube import Deployment, Pod, Ref
from shiftbook.model.labels import APP_NAME

_SELECTOR = f"{APP_NAME}=karpenter"


class KarpenterApi:
    def __init__(self, kube: Kube, eks: Eks, iam: Iam) -> None:
        self._kube, self._eks, self._iam = kube, eks, iam

    def discover(self, cluster_arn: str, role: str | None) -> Karpenter | None:
        found = self._deployments()
        if not found:
            return None
        if len(found) > 1:
            names = ", ".join(str(msgspec.convert(raw, Deployment).ref) for raw in found)
            raise Refused(f"More than one Deployment is labelled {_SELECTOR}: {names}.")
        deployment = msgspec.convert(found[0], Deployment)
        pod_spec = found[0]["spec"]["template"]["spec"]
        container = _controller(pod_spec)
        variable = _variable(container, SETTING)
        missing, problem = None, ""
        try:
            role = role or self._role(deployment.namespace, pod_spec)
            missing = self._iam.missing_actions(role, cluster_arn) if role else None
        except (Denied, NotFound) as error:
            problem = str(error)
        return Karpenter(
            deployment=deployment.ref,
            container=container["name"],
            version=version_in(container["image"], deployment.metadata.labels.get("app.kubernetes.io/version", "")),
            setting=self._setting(deployment.namespace, pod_spec),
            variable=variable.get("value", "") if variable else None,
            patchable=_flag(container) is None and "valueFrom" not in variable,
            unsettled=deployment.unsettled,
            manager=manager_of(self._kube, deployment),
            role=role,
            missing_actions=missing,
            role_problem=problem,
        )

    def may_be_on(self) -> bool:
        """Whether a controller that is running, or the next one to start, needs ARC to know the cluster."""
        specs = [(d["metadata"]["namespace"], d["spec"]["template"]["spec"]) for d in self._deployments()]
        pods, _ = self._kube.listing(path_to(Pod), dict, labelSelector=_SELECTOR)
        specs += [(p["metadata"]["namespace"], p["spec"]) for p in pods if msgspec.convert(p, Pod).active]
        return any(self._setting(namespace, spec) != "off" for namespace, spec in specs)

    def variable(self, deployment: Ref) -> str | None:
        raw = self._kube.send("GET", path_to(Deployment, deployment.namespace, deployment.name))
        variable = _variable(_controller(raw["spec"]["template"]["spec"]), SETTING)
        return str(variable.get("value", variable.get("valueFrom", ""))) if variable else None

    def set_variable(self, deployment: Ref, container: str, value: str | None) -> None:
        variable = {"name": SETTING} | ({"$patch": "delete"} if value is None else {"value": value})
        patch = {"spec": {"template": {"spec": {"containers": [{"name": container, "env": [variable]}]}}}}
        self._kube.send("PATCH", path_to(Deployment, deployment.namespace, deployment.name), patch, STRATEGIC)

    def _deployments(self) -> list[Json]:
        return self._kube.listing(path_to(Deployment), dict, labelSelector=_SELECTOR)[0]

    def _role(self, namespace: str, pod_spec: Json) -> str | None:
        # In the order of the AWS SDK's credential chain: web identity, then Pod Identity.
        name = pod_spec.get("serviceAccountName", "default")
        account = self._kube.find(f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}") or {}
        role: str | None = _variable(_controller(pod_spec), "AWS_ROLE_ARN").get("value")
        role = role or account.get("metadata", {}).get("annotations", {}).get("eks.amazonaws.com/role-arn")
        return role or self._eks.pod_identity_role(namespace, name)

    def _setting(self, namespace: str, pod_spec: Json) -> Setting:
        container = _controller(pod_spec)
        if (flag := _flag(container)) is not None:
            return "on" if flag else "off"
        variable = _variable(container, SETTING)
        if variable and "valueFrom" not in variable:
            return "on" if is_true(variable.get("value", "")) else "off"
        if variable:
            reference = variable["valueFrom"].get("configMapKeyRef")
            sources = [(reference, reference and reference["key"])]
        else:
            sources = [
                (source.get("configMapRef"), SETTING.removeprefix(source.get("prefix", "")))
                for source in reversed(container.get("envFrom", []))  # the last one wins
                if SETTING.startswith(source.get("prefix", ""))
            ]
        for config_map, key in sources:
            if config_map is None:  # a Secret, which Shiftbook never reads
                return "unknown"
            found = self._kube.find(f"/api/v1/namespaces/{namespace}/configmaps/{config_map['name']}") or {}
            if key in found.get("data", {}):
                return "on" if is_true(found["data"][key]) else "off"
        return "off"


def _controller(pod_spec: Json) -> Json:
    containers: list[Json] = pod_spec["containers"]
    return next((container for container in containers if container["name"] == "controller"), containers[0])


def _variable(container: Json, name: str) -> Json:
    return next((variable for variable in reversed(container.get("env", [])) if variable["name"] == name), {})


def _flag(container: Json) -> bool | None:
    return flag_in([*container.get("command", []), *container.get("args", [])])
