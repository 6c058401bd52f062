"""Garbage collector and GIL tuning, so that background work does not delay decisions."""

import gc
import sys


def configure_low_latency() -> None:
    """Tune the interpreter. Call this once the process's matcher has started."""
    # A full collection would otherwise traverse every module and cardholder, with threads paused.
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    # A decision releases the GIL several times, and waits up to this long to regain it each time.
    sys.setswitchinterval(0.001)
