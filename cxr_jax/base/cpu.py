"""Changes process-wide settings that make JAX faster on a CPU. See docs/performance.md.

Only the long jobs apply them: a program that imports cxr_jax keeps its own.
"""

import ctypes
import os
import platform
from collections.abc import Sequence

import jax

from cxr_jax.base.cores import cores

# XLA runs the small operations of a recurrence on one thread, so a second core helps only as a
# second device. More than two have not been measured.
DEVICES = 2
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h

_one_device = False


def tune() -> None:
    """Makes a second core a second device, and keeps freed memory. Call it before JAX computes."""
    if "JAX_NUM_CPU_DEVICES" not in os.environ:
        jax.config.update("jax_num_cpu_devices", min(DEVICES, cores()))
    keep_freed_memory()


def use_one_device(wanted: bool) -> None:
    """Keeps the decoder to one CPU device. The encoder still uses them all.

    A transformer's large products fill every core from one device, and a second would only update
    a second copy of its weights.
    """
    global _one_device
    _one_device = wanted and "JAX_NUM_CPU_DEVICES" not in os.environ


def in_use(devices: Sequence[jax.Device]) -> Sequence[jax.Device]:
    """Returns all of the devices or, after `use_one_device`, each host's first."""
    if not _one_device or devices[0].platform != "cpu":
        return devices
    hosts = dict.fromkeys(device.process_index for device in devices)
    return [jax.local_devices(host)[0] for host in hosts]


def keep_freed_memory() -> None:
    """Tells glibc to keep freed memory, so that each step's buffers are not paged in anew."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1):
            ctypes.CDLL(None).mallopt(option, value)
