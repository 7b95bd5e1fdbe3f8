"""Count the functions in a folder of Python files, then survive a crash and a hang.

python docs/demo.py [FOLDER]     (by default, the standard library's top level)
"""

import ast
import os
import signal
import sys
import time
from pathlib import Path

from batchpool import TaskTimeoutError, WorkerDiedError
from batchpool.tools.python import PythonWorker


def count_functions(path):
    """This runs in the worker processes."""
    if path == "crash":
        os.kill(os.getpid(), signal.SIGTERM)
    if path == "hang":
        time.sleep(3600)
    tree = ast.parse(Path(path).read_bytes())
    return sum(isinstance(node, ast.FunctionDef) for node in ast.walk(tree))


def main():
    folder = Path(sys.argv[1] if sys.argv[1:] else os.path.dirname(ast.__file__))
    paths = sorted(folder.glob("*.py"))
    if not paths:
        sys.exit(f"there are no Python files in {folder}")

    with PythonWorker("demo:count_functions") as worker:
        began = time.monotonic()
        counts = dict(zip(paths, worker.map(paths), strict=True))
        seconds = time.monotonic() - began
        print(f"{sum(counts.values())} functions in {len(paths)} files, in {seconds:.2f} s")

        for mischief in ("crash", "hang"):
            try:
                worker.call(mischief, timeout=1)
            except (WorkerDiedError, TaskTimeoutError) as error:
                print(f"{mischief}: {type(error).__name__}: {error}")

        largest = max(counts, key=counts.get)
        print(f"still working: {largest.name} has {worker.call(largest)} functions")


if __name__ == "__main__":
    main()
