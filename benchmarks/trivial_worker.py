"""Echoes each line, then PASS. `big N` answers N bytes in lines of 100."""

import os
import sys

for line in sys.stdin.buffer:
    if line.startswith(b"big "):
        sys.stdout.buffer.write((b"x" * 99 + b"\n") * (int(line[4:]) // 100))
        sys.stdout.buffer.flush()
        line = b""
    os.write(1, line + b"PASS\n")
