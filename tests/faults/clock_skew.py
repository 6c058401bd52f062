"""`python -m tests.faults.clock_skew FILE ARGUMENT...` runs `doorward` with a skewed wall clock.

FILE holds the skew in hours. The monotonic clocks are unaffected, as in a real clock step. A
centre's matcher process gets the same skew.
"""

import runpy
import sys
import threading
import time
from pathlib import Path

import time_machine

from infra.runtime.matcher_process import MATCHER_ARGUMENTS, MATCHER_MODULE

MATCHER_OPTION = "--centre-matcher"


def follow_skew_file(path, traveller):
    hours = 0
    while True:
        time.sleep(0.1)
        desired_hours = int(path.read_text() or hours)
        traveller.shift((desired_hours - hours) * 3600)
        hours = desired_hours


if __name__ == "__main__":
    traveller = time_machine.travel(time.time(), tick=True).start()
    time.time()  # time_machine starts ticking at the first call
    skew_file = Path(sys.argv.pop(1))
    threading.Thread(target=follow_skew_file, args=(skew_file, traveller), daemon=True).start()
    module = MATCHER_MODULE if MATCHER_OPTION in sys.argv else "infra.cli"
    MATCHER_ARGUMENTS[:] = ["-m", "tests.faults.clock_skew", skew_file, MATCHER_OPTION]
    runpy.run_module(module, run_name="__main__")
