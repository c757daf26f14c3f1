"""`python -m lcbhd.runtime.child PID MODULE ...` runs a module for as long as process PID lives.

A parent that is killed outright cannot stop its children, so each child watches for that itself.
"""

import os
import runpy
import sys
import threading
import time
from contextlib import suppress

import psutil


def _end_with(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)  # as if killed with it: a run resumes from its last whole epoch


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
