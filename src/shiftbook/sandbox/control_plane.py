"""Runs the real etcd, kube-apiserver, kube-scheduler and kube-controller-manager."""

import base64
import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shiftbook.clients.kube import Kube
from shiftbook.deployments.loopback import HOST, free_ports
from shiftbook.errors import ApiError, Refused
from shiftbook.sandbox import CLUSTER
from shiftbook.waiting import wait_until

_START_SECONDS = 120
_ADMIN = "sandbox-admin"
METRICS_SERVICE = "kube-system", "sandbox-metrics"
# For those who log in with an EKS token: every write, and all that an assumed role asks.
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "userGroups": ["assumed-roles"]},
        {
            "level": "Metadata",
            "userGroups": ["eks"],
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        },
    ],
}


class ControlPlane(ExitStack):
    def __init__(self, folder: Path, programs: Path) -> None:
        super().__init__()
        self._folder, self._programs = folder, programs
        (port,) = free_ports(1)
        self._port, self._token = port, secrets.token_hex(16)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.endpoint = f"https://{HOST}:{port}"
        self.certificate = ""

    def start(self, token_webhook: str) -> None:
        # etcd has no login, so it listens on files in the private folder. It wants their names to end in a port.
        etcd, peer = "unix://etcd-client:0", "unix://etcd-peer:0"
        self._run(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        key, self.certificate = _key_and_certificate()
        self._write("apiserver.key", key)
        self._write("apiserver.crt", self.certificate)
        self._write("tokens.csv", f"{self._token},{_ADMIN},{_ADMIN},system:masters\n")
        self._write("webhook.json", json.dumps(_kubeconfig({"server": token_webhook}, {})))
        self._write("audit-policy.json", json.dumps(_AUDIT_POLICY))
        self._run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            "--tls-private-key-file=apiserver.key",
            "--tls-cert-file=apiserver.crt",
            "--proxy-client-key-file=apiserver.key",
            "--proxy-client-cert-file=apiserver.crt",
            "--anonymous-auth=false",  # a loaded manifest may give rights to anonymous users
            "--token-auth-file=tokens.csv",
            "--authentication-token-webhook-config-file=webhook.json",
            "--authentication-token-webhook-version=v1",
            "--authentication-token-webhook-cache-ttl=1s",
            "--authorization-mode=RBAC",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.jsonl",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-cluster-ip-range=100.64.0.0/16",
            "--allow-privileged",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            # These only cost CPU here.
            "--enable-priority-and-fairness=false",
            "--etcd-count-metric-poll-period=0",
        )

    def finish_starting(self) -> Kube:
        wait_until("kube-apiserver", self._not_ready, _START_SECONDS, poll=0.2)
        authority = base64.b64encode(self.certificate.encode()).decode()
        cluster = {"server": self.endpoint, "certificate-authority-data": authority}
        self._write("kubeconfig", json.dumps(_kubeconfig(cluster, {"token": self._token})))
        return self._admin()

    def start_controllers(self, *manager_flags: str) -> None:
        common = "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"
        speed = "--kube-api-qps=500", "--kube-api-burst=1000"
        self._run("kube-scheduler", *common, *speed)
        # No kubelet sends heartbeats, and the stand-in for EKS writes the EndpointSlices. Endpoints would belie them.
        off = "-nodelifecycle,-serviceaccount-token,-endpointslice,-endpointslicemirroring,-endpoint"
        self._run("kube-controller-manager", *common, *speed, f"--controllers=*,{off}", *manager_flags)

    def only_for_the_api_server(self) -> ssl.SSLContext:
        """Returns TLS for a server behind the API server. Both sides prove that they have the API server's key."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._folder / "apiserver.crt", self._folder / "apiserver.key")
        tls.load_verify_locations(cadata=self.certificate)
        tls.verify_mode = ssl.CERT_REQUIRED
        return tls

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                last = (self._folder / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                raise Refused(f"The sandbox's {name} exited with {process.returncode}: {last}")

    def _not_ready(self) -> str | None:
        self.check()
        try:
            self._admin().send("GET", "/apis/scheduling.k8s.io/v1/priorityclasses/system-cluster-critical")
            self._admin().send("GET", "/api/v1/namespaces/default")
            self._admin().send("GET", "/api/v1/namespaces/default/services/kubernetes")
        except ApiError as error:
            return str(error)
        return None

    def _admin(self) -> Kube:
        return Kube.with_token(self.endpoint, self.certificate, lambda: self._token, timeout=60)

    def _write(self, name: str, text: str) -> None:
        (self._folder / name).write_text(text)

    def _run(self, name: str, *flags: str) -> None:
        with (self._folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [self._programs / name, *flags],
                cwd=self._folder,
                env={name: os.environ[name] for name in ("GOGC", "GOMAXPROCS") if name in os.environ},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._processes[name] = process
        self.callback(process.wait)
        self.callback(process.kill)  # its state is thrown away, so there is nothing to be gentle for


def _kubeconfig(cluster: dict[str, str], user: dict[str, str]) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": CLUSTER, "cluster": cluster}],
        "users": [{"name": CLUSTER, "user": user}],
        "contexts": [{"name": CLUSTER, "context": {"cluster": CLUSTER, "user": CLUSTER}}],
        "current-context": CLUSTER,
    }


def _key_and_certificate() -> tuple[str, str]:
    """Makes the API server's key. Its own would be RSA, which is slow to make and slows every connection."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, year = x509.Name.from_rfc4514_string(f"CN={CLUSTER}"), timedelta(days=365)
    hosts = map(x509.DNSName, ["kubernetes", "{1}.{0}.svc".format(*METRICS_SERVICE)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - year, now + year)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST)), *hosts]), False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(pem, form, serialization.NoEncryption()).decode(), certificate.public_bytes(pem).decode()
