"""A worker that misbehaves on demand: each command is a line of Python, run in this module.

Arguments are lines of Python too, run at start-up.
"""

import os
import select
import signal
import sys
import time

ID = None  # An exact protocol's template sets this before each command.
BLIND = False  # Wait for commands as Node does, in a way that does not show it is idle.
JOURNAL = None  # A file that gets every byte of stdin, and "EOF".
sleep = time.sleep


def write(descriptor, data):
    data = memoryview(data.encode() if isinstance(data, str) else data)
    while data:
        data = data[os.write(descriptor, data) :]


def out(data):
    write(1, data)


def err(data):
    write(2, data)


def end(token):
    if ID:
        err(f"END {ID}\n")
    out(f"{token} {ID}\n" if ID else f"{token}\n")


def ok(data=""):
    out(data)
    end("PASS")


def fail(data=""):
    out(data)
    end("FAIL")


def dribble(descriptor, data):
    for byte in data:
        write(descriptor, bytes([byte]))
        sleep(0.001)


def note(path, text="x"):
    with open(path, "a") as file:
        file.write(text)


def until(path):
    while not os.path.exists(path):
        sleep(0.002)


def first(path):
    """True only the first time that any worker asks."""
    existed = os.path.exists(path)
    note(path)
    return not existed


def hang():
    sleep(60)


def die(status=3):
    os._exit(status)


def ignore(*numbers):
    for number in numbers or (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def spawn(action, new_session=False):
    """Run `action` in a child process that shares our pipes, and return its pid once it is up."""
    ready, tell = os.pipe()
    if pid := os.fork():
        os.close(tell)
        os.read(ready, 1)
        os.close(ready)
        return pid
    if new_session:
        os.setsid()
    ignore()
    os.close(tell)
    action()
    return die(0)


def commands():
    unread = bytearray()
    while True:
        if BLIND:
            select.select([0], [], [])
        data = os.read(0, 65536)
        if JOURNAL:
            note(JOURNAL, data.decode() or "EOF")
        if not data:
            return
        unread += data
        if b"\n" in data:
            *lines, unread = unread.split(b"\n")
            yield from lines


def at_eof():
    pass


for line in sys.argv[1:]:
    exec(line)
for line in commands():
    exec(bytes(line))
at_eof()
