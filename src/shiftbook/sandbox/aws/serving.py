"""Serves HTTP on loopback, and keeps connections open as AWS does. Werkzeug would close each after one call."""

import hmac
import io
import secrets
import threading
from collections.abc import Callable

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.test import run_wsgi_app

from shiftbook.deployments.loopback import HOST

# Every user of the machine can reach loopback, and the dummy credentials are no secret. So the address has one.
SECRET_PATH = f"/{secrets.token_hex(16)}"


class _KeepAlive(WSGIRequestHandler):
    disable_nagle_algorithm = True
    timeout = 60  # of an idle connection

    def run_wsgi(self) -> None:
        if not starts_with_secret(self.path):
            self.send_error(403, explain="Use the whole AWS_ENDPOINT_URL that `shiftbook sandbox up` printed")
            return
        self.path = "/" + self.path.removeprefix(SECRET_PATH).removeprefix("/")
        environ = self.make_environ()
        environ["wsgi.input"] = io.BytesIO(Request(environ).get_data())  # all of it, since the next call follows
        body, status, headers = run_wsgi_app(self.server.app, environ, buffered=True)
        self.send_response_only(int(status.split()[0]))
        for name, value in ({"Date": self.date_time_string()} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.writelines(body)

    def log_error(self, format: str, *arguments: object) -> None:
        """Logs nothing, since the end of an idle connection is no error."""


def starts_with_secret(path: str) -> bool:
    return hmac.compare_digest(path[: len(SECRET_PATH)].encode(), SECRET_PATH.encode())


def serve(answer: Callable[[Request], Response]) -> str:
    """Starts the server, and returns its address."""
    server = make_server(HOST, 0, Request.application(answer), threaded=True, request_handler=_KeepAlive)
    threading.Thread(target=server.serve_forever, name="aws", daemon=True).start()
    return f"http://{HOST}:{server.port}{SECRET_PATH}"
