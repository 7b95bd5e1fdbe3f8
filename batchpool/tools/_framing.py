"""Framing for tools that can echo an id, but not put it in one token with a command's status."""

from __future__ import annotations

import re

from batchpool import Frame

_LONGEST_ENDING = 64


def frame_between(
    opening: re.Pattern[bytes], ending: re.Pattern[bytes], stdout: bytearray
) -> Frame | None:
    """Find a reply that opens with its task's `id`, and ends with the same `id` and a `status`."""
    first = opening.match(stdout)
    if not first:
        return None
    last = ending.search(stdout, max(first.end(), len(stdout) - _LONGEST_ENDING))
    if not last or last["id"] != first["id"]:
        return None
    status = last["status"].decode()
    return Frame(last.end(), first.end(), last.start(), status == "0", {"status": status})
