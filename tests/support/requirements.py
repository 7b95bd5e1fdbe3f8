"""Real tools that tests need. A missing one skips the test, except in CI, where it fails it."""

import importlib.util
import os
import shutil
import sys

import pytest

needs_threads_at_exit = pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="these versions start no thread at exit"
)


def require_program(program, package):
    return shutil.which(program) or _missing(f"{program} is missing: install {package}")


def require_module(module, package):
    if importlib.util.find_spec(module) is None:
        _missing(f"{module} is missing: pip install {package}")


def _missing(message):
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message, allow_module_level=True)
