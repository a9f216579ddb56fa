"""The interpreter's settings for a command that streams samples. A program that uses the Python API keeps its own."""

import ctypes
import gc
import platform
import sys

# From glibc's malloc.h.
TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Call it when start-up is over."""
    # The engine lets go of Python's lock a hundred times a batch, and may wait this long to get it back.
    sys.setswitchinterval(0.001)
    # What start-up made is there to stay, and a batch's events hold no cycles. The collector would scan both often.
    gc.freeze()
    gc.set_threshold(10_000)
    if platform.libc_ver()[0] == "glibc":
        # One pool for all threads, which keeps a batch's large arrays for the next. New pages are slow to write.
        for setting, value in {TRIM_THRESHOLD: 96 << 20, MMAP_THRESHOLD: 32 << 20, ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(setting, value)
