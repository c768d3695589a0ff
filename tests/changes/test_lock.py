import math
from unittest.mock import patch

import pytest

from shiftbook.changes.lock import Lock, LockDeleted, lock_holder
from shiftbook.clients.connection import Clients
from shiftbook.settings import load_settings
from support.bench import LEASE


@pytest.mark.parametrize("has_slept", [False, True])
def test_a_lease_that_is_deleted_between_a_read_and_its_write(bench, has_slept):
    """Kubernetes lets a PUT create a Lease, whatever its resource version."""
    bench.configure(timing={"lease": "1h"})
    lock = Lock(clients := Clients(load_settings()), "mine")
    lock.acquire()
    bench.callback(lock.release)
    send = clients.kube.send

    def delete_first(method, *rest, **options):
        if method == "PUT":
            bench.kube.send("DELETE", LEASE)
            lock._renewed = -math.inf if has_slept else lock._renewed
        return send(method, *rest, **options)

    with patch.object(clients.kube, "send", delete_first):
        if has_slept:
            with pytest.raises(LockDeleted):
                lock.confirm()
        else:
            lock.confirm()
    assert bool(lock_holder(bench.kube)) == (not has_slept)
