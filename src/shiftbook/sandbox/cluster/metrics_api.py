"""metrics-server: serves the pods' usage as metrics.k8s.io, behind the real API server."""

import base64
import re
import ssl
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import msgspec

from shiftbook.clients.kube import Json
from shiftbook.deployments.loopback import HOST
from shiftbook.inputs.manifests import Manifest
from shiftbook.sandbox.cluster.usage import Cores, usage
from shiftbook.sandbox.cluster.world import World, condition, labels, meets, timestamp
from shiftbook.sandbox.control_plane import METRICS_SERVICE, ControlPlane
from shiftbook.sandbox.loading import load
from shiftbook.waiting import wait_until

_GROUP, _VERSION = "metrics.k8s.io", "v1beta1"
_API = f"{_GROUP}/{_VERSION}"
_PODS = re.compile(rf"/apis/{_API}(?:/namespaces/(?P<namespace>[^/]+))?/pods(?:/(?P<name>[^/]+))?")
# With no verb to watch or delete, the garbage collector and the namespace controller pass over it.
_RESOURCE = {"name": "pods", "singularName": "", "namespaced": True, "kind": "PodMetrics", "verbs": ["get", "list"]}
_DISCOVERY = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": _API, "resources": [_RESOURCE]}
_WINDOW = "1s"  # the real one averages over 15 s or more. An HPA ignores a new pod for this long
_REQUIREMENT = re.compile(r"(!?)([\w./-]+)(?:\s*(==?|!=)\s*([\w.-]*)|\s+(in|notin)\s*\(([^)]*)\))?")
_START_SECONDS = 60


def serve_metrics(world: World, control_plane: ControlPlane) -> None:
    """Starts the server, and returns once the API server passes calls on to it."""
    server = _Server(_Readings(world), control_plane.only_for_the_api_server())
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    namespace, name = METRICS_SERVICE
    about = {"namespace": namespace, "name": name}
    service = {"metadata": dict(about), "spec": {"type": "ExternalName", "externalName": HOST}}
    load(world.kube, [Manifest("the metrics API", {"apiVersion": "v1", "kind": "Service"} | service)])
    spec = {
        "group": _GROUP,
        "version": _VERSION,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": about | {"port": server.server_port},
        "caBundle": base64.b64encode(control_plane.certificate.encode()).decode(),
    }
    services = "/apis/apiregistration.k8s.io/v1/apiservices"
    world.kube.send("POST", services, {"metadata": {"name": f"{_VERSION}.{_GROUP}"}, "spec": spec})

    def obstacle() -> str | None:
        found = condition(world.kube.send("GET", f"{services}/{_VERSION}.{_GROUP}"), "Available")
        return None if found.get("status") == "True" else str(found.get("message", "it has not been checked"))

    wait_until("the metrics API", obstacle, _START_SECONDS, poll=0.05)


class _Readings:
    """Works out the usage only when it is asked for, and again only after the cluster has changed."""

    def __init__(self, world: World) -> None:
        self._world, self._lock = world, threading.Lock()
        self._as_of: tuple[int, set[str]] | None = None
        self._by_namespace: dict[str, list[tuple[Json, Cores]]] = {}

    def of(self, namespace: str | None) -> list[tuple[Json, Cores]]:
        with self._lock:
            if (now := (self._world.version, self._world.dead_nodes())) != self._as_of:
                found = defaultdict(list)
                for pod, cores in sorted(usage(self._world), key=lambda pair: pair[0]["metadata"]["name"]):
                    found[pod["metadata"]["namespace"]].append((pod, cores))
                self._as_of, self._by_namespace = now, found
            names = [namespace] if namespace else sorted(self._by_namespace)
            return [pair for name in names for pair in self._by_namespace.get(name, [])]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, readings: _Readings, tls: ssl.SSLContext) -> None:
        super().__init__((HOST, 0), _Handler)
        self.readings = readings
        # Each handshake is then in its own thread, where a silent caller keeps nobody else waiting.
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120  # of an idle connection. The API server closes its own after 90 s
    server: _Server

    def handle(self) -> None:
        with suppress(OSError):  # a caller with no certificate, or one that has gone
            super().handle()

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        selector = parse_qs(address.query).get("labelSelector", [""])[0]
        status, body = _answer(self.server.readings, address.path, selector)
        encoded = msgspec.json.encode(body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, format: str, *arguments: object) -> None:
        """Logs nothing, since every HPA asks several times a minute."""


def _answer(readings: _Readings, path: str, selector: str) -> tuple[int, Json]:
    if path == f"/apis/{_API}":
        return 200, _DISCOVERY
    if not (asked := _PODS.fullmatch(path)):
        return _failure(404, "NotFound", "the server could not find the requested resource")
    if (requirements := _requirements(selector)) is None:
        return _failure(400, "BadRequest", f"unable to parse the label selector {selector!r}")
    pods = (pair for pair in readings.of(asked["namespace"]) if meets(requirements, labels(pair[0])))
    items = [_pod_metrics(pod, cores) for pod, cores in pods if asked["name"] in (None, pod["metadata"]["name"])]
    if not asked["name"]:
        return 200, {"kind": "PodMetricsList", "apiVersion": _API, "metadata": {}, "items": items}
    if not items:
        return _failure(404, "NotFound", f'podmetrics.{_GROUP} "{asked["namespace"]}/{asked["name"]}" not found')
    return 200, {"kind": "PodMetrics", "apiVersion": _API} | items[0]


def _failure(code: int, reason: str, message: str) -> tuple[int, Json]:
    head = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return code, head | {"message": message, "reason": reason, "code": code}


def _requirements(selector: str) -> list[Json] | None:
    """Returns None for a selector that cannot be read."""
    found = []
    for text in re.split(r",(?![^(]*\))", selector) if selector else ():
        if not (match := _REQUIREMENT.fullmatch(text.strip())):
            return None
        absent, key, sign, value, word, values = match.groups()
        if sign or word:
            operator = "NotIn" if sign == "!=" or word == "notin" else "In"
            found.append({"key": key, "operator": operator, "values": [value] if sign else re.split(r"[,\s]+", values)})
        else:
            found.append({"key": key, "operator": "DoesNotExist" if absent else "Exists"})
    return found


def _pod_metrics(pod: Json, cores: Cores) -> Json:
    about, now = pod["metadata"], timestamp()
    nanocores = {name: int(used * 10**9) for name, used in cores.items()}
    return {
        "metadata": {
            "name": about["name"],
            "namespace": about["namespace"],
            "creationTimestamp": now,
            "labels": labels(pod),
        },
        "timestamp": now,
        "window": _WINDOW,
        "containers": [
            {"name": name, "usage": {"cpu": f"{used}n" if used else "0", "memory": "0"}}
            for name, used in nanocores.items()
        ],
    }
