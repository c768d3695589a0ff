"""The process behind `local.LocalServer`."""

import atexit
import gc
import socket
import sys
import threading
import time
from pathlib import Path

import uvicorn
from prefect.server.api.server import create_app
from starlette.middleware.trustedhost import TrustedHostMiddleware

from shiftbook.deployments.local import LocalServer


def _exit_when_unused(local: LocalServer, server: uvicorn.Server) -> None:
    """Stops the server if its last user was killed, and so could not stop it."""
    while True:
        time.sleep(2)
        gate = local.gate.own()
        if not local.users.shared:
            server.should_exit = True
            threading.Event().wait()  # keeps the gate shut until the process has gone
        gate.close()


def main(home: str, listener: str) -> None:
    # Checking the host name keeps out a web page that points its own name at loopback.
    app = TrustedHostMiddleware(create_app(), allowed_hosts=["127.0.0.1", "localhost"])
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))
    threading.Thread(target=_exit_when_unused, args=(LocalServer(Path(home)), server), daemon=True).start()
    atexit.register(gc.freeze)  # a command waits for the exit, which takes a second with a last look for garbage
    server.run(sockets=[socket.socket(fileno=int(listener))])


if __name__ == "__main__":
    main(*sys.argv[1:])
