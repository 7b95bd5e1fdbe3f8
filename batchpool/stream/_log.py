"""What the stream says of errors."""

from __future__ import annotations

import logging
import traceback

logger = logging.getLogger("batchpool")


def describe(error: BaseException) -> str:
    """The error's type and message. Its `repr` will not do: redis-py's leaves the message out."""
    return "".join(traceback.format_exception_only(error)).strip()
