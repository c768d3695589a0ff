"""The sandbox lets in only whoever can read its folder."""

import json
import os
import ssl
import stat
from base64 import b64decode
from pathlib import Path
from urllib.parse import urlsplit

import botocore.session
import httpx
import msgspec
import pytest

from shiftbook.clients.aws import Aws
from shiftbook.sandbox import CLUSTER, REGION
from shiftbook.sandbox.copy.original import read_input
from support.commands import listeners_of, processes_under


@pytest.fixture
def api_server(shared_sandbox):
    cluster = json.loads((shared_sandbox.folder / "kubeconfig").read_text())["clusters"][0]["cluster"]
    trust = ssl.create_default_context(cadata=b64decode(cluster["certificate-authority-data"]).decode())
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with httpx.Client(base_url=cluster["server"], verify=trust, timeout=60) as client:
        yield client


def without_path(url):
    return f"http://{urlsplit(url).netloc}"


@pytest.fixture
def metrics_port(shared_sandbox):
    path = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"
    return shared_sandbox.admin().send("GET", path)["spec"]["service"]["port"]


def test_only_the_api_server_aws_and_the_metrics_have_a_port(shared_sandbox, api_server, metrics_port):
    """etcd has no login, so its sockets are files in the private folder."""
    ports = {port for _, port in listeners_of(processes_under(shared_sandbox.folder))}
    assert ports == {api_server.base_url.port, urlsplit(shared_sandbox.started.aws).port, metrics_port}
    assert stat.S_IMODE(shared_sandbox.folder.stat().st_mode) == 0o700


def test_the_metrics_answer_only_a_caller_with_the_api_servers_key(shared_sandbox, metrics_port):
    url, certificate = f"https://127.0.0.1:{metrics_port}/apis/metrics.k8s.io/v1beta1/pods", "apiserver.crt"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(shared_sandbox.folder / certificate)
    with pytest.raises(httpx.TransportError):
        httpx.get(url, verify=tls, timeout=60)
    tls.load_cert_chain(shared_sandbox.folder / certificate, shared_sandbox.folder / "apiserver.key")
    assert httpx.get(url, verify=tls, timeout=60).status_code == 200


@pytest.mark.parametrize("path", ["/", "/_sandbox/calls", "/wrong/_sandbox/calls"])
def test_aws_refuses_a_call_without_the_secret_path(shared_sandbox, path):
    assert httpx.post(without_path(shared_sandbox.started.aws) + path).status_code == 403


def test_the_api_server_takes_only_a_token_that_was_signed_for_the_secret_path(shared_sandbox, api_server):
    def status(endpoint):
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        token = Aws(REGION, 60, botocore.session.Session()).eks_token(CLUSTER)
        return api_server.get("/api/v1/nodes", headers={"Authorization": f"Bearer {token}"}).status_code

    endpoint = shared_sandbox.started.aws
    assert status(endpoint) == 200
    assert status(without_path(endpoint)) == 401
    assert api_server.get("/version").status_code == 401


@pytest.mark.parametrize("with_nodes", [False, True])
def test_no_secrets_data_reaches_the_sandbox(with_nodes):
    last_applied = {"kubectl.kubernetes.io/last-applied-configuration": '{"stringData": {"a": "hunter2"}}'}
    secret = {"kind": "Secret", "metadata": {"name": "login", "annotations": last_applied}}
    secret |= {"data": {"b": "hunter22"}, "stringData": {"a": "hunter2"}}
    node = {"kind": "Node", "metadata": {"name": "a1", "labels": {"topology.kubernetes.io/zone": "a"}}}
    items = [{"apiVersion": "v1"} | body for body in ([secret, node] if with_nodes else [secret])]
    (path := Path("dump.json")).write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    sent = msgspec.json.encode(read_input([path])).decode()
    assert "login" in sent
    assert "hunter2" not in sent
