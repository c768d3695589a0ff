"""Everything that Shiftbook starts listens on 127.0.0.1 only."""

import socket
import urllib.request
from http.client import HTTPException

HOST = "127.0.0.1"
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # never through a proxy


def listen(port: int) -> socket.socket:
    return socket.create_server((HOST, port))


def free_ports(count: int) -> list[int]:
    listeners = [listen(0) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def answers(url: str) -> bool:
    try:
        with opener.open(url, timeout=2):
            return True
    except (OSError, HTTPException):
        return False
