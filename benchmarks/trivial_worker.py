"""Echoes each line, then PASS. `lines STREAM N` writes N lines to that stream instead."""

import os
import sys

for line in sys.stdin.buffer:
    if line.startswith(b"lines "):
        _, name, count = line.decode().split()
        stream = getattr(sys, name)
        stream.write("a line of output, of an ordinary length\n" * int(count))
        stream.flush()
        line = b""
    os.write(1, line + b"PASS\n")
