"""The command line: `batchpool run` and `batchpool check`."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence

from batchpool import BatchPoolError
from batchpool.cli._arguments import UsageError, parse
from batchpool.cli._check import check
from batchpool.cli._run import run

__all__ = ["main"]

_CANNOT_RUN = 2
# What a shell shows for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    # Whatever else the pool logs, the report or the JSON lines say too.
    level = logging.WARNING if arguments.action == "run" else logging.CRITICAL
    logging.basicConfig(format="batchpool: %(message)s", level=level)
    try:
        return run(arguments) if arguments.action == "run" else check(arguments)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (BatchPoolError, OSError, UsageError) as error:
        print(f"batchpool: {error}", file=sys.stderr)
        return _CANNOT_RUN
