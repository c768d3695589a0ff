"""Every Python that the tests start imports this. It collects garbage as rarely as `shiftbook` does, for speed."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
