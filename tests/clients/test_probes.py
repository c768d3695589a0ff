import pytest

from shiftbook.clients.probes import fetch
from shiftbook.settings.schema import Probe
from support.servers import Site


@pytest.mark.parametrize(
    ("location", "passes"),
    [
        ("/maintenance?token=hunter2", False),
        ("/cart?maintenance=1", False),
        ("http://{other}/cart", False),
        ("/cart/", True),
    ],
)
def test_a_probe_fails_if_it_is_redirected_to_another_page(location, passes):
    with Site() as site, Site() as other:
        site.redirects["/cart"] = location.format(other=other.address)
        _, problem = fetch(Probe(name="cart", url=f"http://{site.address}/cart"))
    assert problem == ("" if passes else "redirected to another page")
