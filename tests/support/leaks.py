import contextlib
import os
import threading

import psutil


def resources():
    """The descriptors, threads and children of this process."""
    descriptors = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            descriptors.add(f"descriptor {name}: {os.readlink(f'/proc/self/fd/{name}')}")
    threads = {f"thread {thread.name} {thread.ident}" for thread in threading.enumerate()}
    children = {f"child {child.pid}" for child in psutil.Process().children()}
    return descriptors | threads | children
