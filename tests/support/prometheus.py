"""A real Prometheus from conda-forge, on loopback, which scrapes figures that a test sets."""

import subprocess
from contextlib import contextmanager

import httpx

from shiftbook.deployments.filelock import FileLock
from shiftbook.deployments.loopback import free_ports
from shiftbook.sandbox.programs import Package, _channel, fetch, find_programs
from support.servers import Site
from support.waiting import eventually

PACKAGE = Package(
    "prometheus-2.34.0-ha8f183a_0.tar.bz2",
    "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
    ("prometheus",),
)


class Metrics:
    def __init__(self, url, site):
        self.url, self._site, self._version = url, site, 0

    def set(self, *lines):
        self._version += 1
        self._site.body = "\n".join([*lines, f"version {self._version}", ""]).encode()
        eventually(self._is_scraped)

    def _is_scraped(self):
        try:
            answer = httpx.get(f"{self.url}/api/v1/query", params={"query": f"version == {self._version}"})
        except httpx.TransportError:
            return False
        return answer.is_success and answer.json()["data"]["result"]


@contextmanager
def running_prometheus(folder):
    program = find_programs(None) / "prometheus"
    with FileLock(program.with_name("fetching")).own():
        if not program.exists():
            fetch(PACKAGE, _channel(), program.parent)
    with Site() as site, (folder / "log").open("w") as log:
        job = f"{{job_name: shop, scrape_interval: 200ms, static_configs: [{{targets: ['{site.address}']}}]}}"
        (folder / "prometheus.yml").write_text(f"scrape_configs: [{job}]\n")
        address = f"127.0.0.1:{free_ports(1)[0]}"
        with subprocess.Popen([program, f"--web.listen-address={address}"], cwd=folder, env={}, stderr=log) as process:
            try:
                yield Metrics(f"http://{address}", site)
            finally:
                process.kill()
