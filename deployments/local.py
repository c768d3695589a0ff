"""The local Prefect server, which commands share. It lives as long as any of them does.

Three file locks keep that true after a `kill -9`. Each user holds `users` shared, the server holds
`alive`, and whoever starts or stops the server holds `gate`. This module does not import Prefect.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shiftbook.deployments.filelock import FileLock
from shiftbook.deployments.loopback import answers, listen
from shiftbook.errors import Refused
from shiftbook.orchestration.password import create_password
from shiftbook.waiting import wait_until

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
_USUAL_PORT = 4200
_START_SECONDS = 180
_STOP_SECONDS = 30


class LocalServer:
    def __init__(self, home: Path) -> None:
        self.folder = home / "prefect"
        self.gate, self.users, self._alive = (FileLock(self.folder / name) for name in ("gate", "users", "alive"))
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._alive.owned

    @property
    def api(self) -> str:
        return f"http://127.0.0.1:{self._record()['port']}/api"

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Starts the server if need be, without waiting for it: see `wait`."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self.gate.own():
            users = self.users.share()
            if not self.running:
                self._start()
        try:
            yield
        finally:
            with self.gate.own():
                users.close()
                if self.running and not self.users.shared:
                    self._stop()

    def wait(self) -> str:
        def obstacle() -> str | None:
            if not self.running:
                raise Refused(f"The local Prefect server did not start. See {self.folder / 'server.log'}.")
            return None if answers(f"{self.api}/health") else "it is starting"

        wait_until("the local Prefect server", obstacle, _START_SECONDS, poll=0.2)
        return self.api

    def _record(self) -> dict[str, int]:
        path = self.folder / "server.json"
        return dict(json.loads(path.read_text())) if path.exists() else {"port": _USUAL_PORT}

    def _start(self) -> None:
        try:  # the same port as last time, so that the links of earlier runs still work
            listener = listen(self._record()["port"])
        except OSError:
            listener = listen(0)
        port = listener.getsockname()[1]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        environment |= NO_TELEMETRY | {
            "PREFECT_HOME": str(self.folder),
            "PREFECT_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.folder / "ui"),
            # New at each start: while the server is down, another user can take its port and receive the old one.
            "PREFECT_SERVER_API_AUTH_STRING": create_password(self.folder.parent),
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port}",
        }
        with listener, self._alive.own() as alive, (self.folder / "server.log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "shiftbook.deployments.server", str(self.folder.parent), str(listener.fileno())],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno(), alive.fileno()],
                start_new_session=True,  # Ctrl-C must not stop it before the run is recorded
            )
            (self.folder / "server.json").write_text(json.dumps({"version": 1, "port": port, "pid": self._process.pid}))

    def _stop(self) -> None:
        os.kill(self._record()["pid"], signal.SIGTERM)
        wait_until(
            "the local Prefect server to stop", lambda: "it is busy" if self.running else None, _STOP_SECONDS, 0.05
        )
        if self._process:
            self._process.wait()
