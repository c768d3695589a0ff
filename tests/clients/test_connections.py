"""Names with a dead address, and old certificates. CI runs this folder on the oldest and the newest Python."""

import os
import ssl
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import botocore.session
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shiftbook.clients import addresses
from shiftbook.clients.aws import Aws
from shiftbook.clients.kube import Kube
from shiftbook.errors import ApiError
from support.servers import DEAD, Site, dead_address, resolving

PEM = serialization.Encoding.PEM


def issue(name, by=None):
    """With no key identifiers, as older EKS clusters have them."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer, signer = (by[0].subject, by[1]) if by else (subject, key)
    extension = x509.SubjectAlternativeName([x509.DNSName(name)]) if by else x509.BasicConstraints(True, None)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    return builder.add_extension(extension, critical=not by).sign(signer, hashes.SHA256()), key


@pytest.fixture
def stack():
    os.environ.update(NO_PROXY="*", no_proxy="*")
    with ExitStack() as stack, patch.dict(addresses._standing, clear=True):
        yield stack


@pytest.fixture
def api(stack):
    """An API server named api.test: its address, and its authority's certificate."""
    authority = issue("kubernetes")
    certificate, key = issue("api.test", by=authority)
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path("server.pem").write_bytes(certificate.public_bytes(PEM) + private)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("server.pem")
    site = Site()
    site.socket, site.body = context.wrap_socket(site.socket, server_side=True), b"{}"
    return stack.enter_context(site).server_address[1], authority[0].public_bytes(PEM).decode()


def kube(port, authority, name="api.test"):
    return Kube.with_token(f"https://{name}:{port}", authority, lambda: "token", timeout=600)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("drops_packets", [True, False])
def test_a_dead_address_is_left_soon_and_not_tried_again(api, stack, drops_packets):
    stack.enter_context(dead_address(api[0], drops_packets))
    tried = stack.enter_context(resolving("api.test", DEAD, "127.0.0.1"))
    assert [kube(*api).send("GET", "/version") for _ in range(2)] == [{}, {}]
    assert [address for address, _ in tried] == [DEAD, "127.0.0.1", "127.0.0.1"]


@pytest.mark.timeout(60)
@pytest.mark.parametrize(("drops_packets", "timeout"), [(True, 600), (False, 1)])
def test_so_is_that_of_a_vpc_endpoint(stack, drops_packets, timeout):
    site = stack.enter_context(Site())
    site.body, port = b'{"clusters": ["prod"]}', site.server_address[1]
    os.environ["AWS_ENDPOINT_URL"] = f"http://eks.test:{port}"
    stack.enter_context(dead_address(port, drops_packets))
    tried = stack.enter_context(resolving("eks.test", DEAD, "127.0.0.1"))
    assert [Aws("us-west-2", timeout, botocore.session.Session()).cluster_names() for _ in range(2)] == [["prod"]] * 2
    assert [address for address, _ in tried] == [DEAD, "127.0.0.1", "127.0.0.1"]


def test_an_older_clusters_certificate_is_accepted(api, stack):
    stack.enter_context(resolving("api.test", "127.0.0.1"))
    assert kube(*api).send("GET", "/version") == {}


def test_a_wrong_certificate_is_still_refused_with_openssls_reason(api, stack):
    stack.enter_context(resolving("other.test", "127.0.0.1"))
    with pytest.raises(ApiError, match="Hostname mismatch"):
        kube(*api, name="other.test").send("GET", "/version")
    with pytest.raises(ApiError, match="unable to get local issuer certificate"):
        kube(api[0], issue("another")[0].public_bytes(PEM).decode(), "other.test").send("GET", "/version")
