import time


def eventually(condition, timeout=180):
    """It asks less often as it waits longer, since on a busy machine asking is much of the load."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < timeout, "the condition never held"
        time.sleep(min(0.05 + waited / 6, 1))
    return value
