"""How the stand-ins for AWS are reached."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx
from werkzeug import Response

from shiftbook.sandbox.aws.serving import serve


def test_one_connection_carries_many_calls_even_if_a_body_is_not_read():
    url = serve(lambda request: Response(f"{request.path} {request.environ['REMOTE_PORT']}"))
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.connect()
        port = connection.sock.getsockname()[1]
        for path in ("/first", "/second"):
            connection.request("POST", urlsplit(url).path + path, body="left unread")
            assert connection.getresponse().read().decode() == f"{path} {port}"


def test_a_page_in_a_browser_may_not_read_an_answer(shared_sandbox):
    signed = "AWS4-HMAC-SHA256 Credential=testing/20260101/us-west-2/iam/aws4_request, SignedHeaders=host, Signature=0"
    answer = httpx.post(
        shared_sandbox.started.aws,
        data={"Action": "ListRoles", "Version": "2010-05-08"},
        headers={"Authorization": signed, "Origin": "https://example.com"},
    )
    assert answer.status_code == 200
    assert answer.headers.get("Access-Control-Allow-Origin") is None
