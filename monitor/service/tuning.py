"""The interpreter's settings for a process that runs for months."""

import ctypes
import gc
import platform
import sys

# From glibc's malloc.h.
TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    # The engine lets go of Python's lock a hundred times a batch, and may wait this long to get it back.
    sys.setswitchinterval(0.001)
    # A batch's events die young and hold no cycles. By default, the collector would scan them many times over.
    gc.set_threshold(50_000)
    if platform.libc_ver()[0] == "glibc":
        # Left alone, it keeps the space of each checkpoint's large arrays, in a pool for every thread.
        for setting, value in {TRIM_THRESHOLD: 16 << 20, MMAP_THRESHOLD: 4 << 20, ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(setting, value)
