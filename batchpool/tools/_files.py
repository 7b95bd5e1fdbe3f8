"""Handing files to a tool that reads a meaning into some names, and taking files back."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Protocol, TypeAlias

PREFIX = "batchpool-"


class Readable(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Path | bytes | bytearray | memoryview | Readable


def absolute(path: Path) -> str:
    """Unlike `os.path.abspath`, this leaves `link/..` to mean what it means to the system."""
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"a path must be a str or a Path, not {type(path).__name__}")
    name = os.fsdecode(path)
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def readable_file(path: Path) -> str:
    """The absolute name of a regular file. Tools would search a directory, and wait on a pipe."""
    name = absolute(path)
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise os_error(errno.EISDIR, path)
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    if not os.access(name, os.R_OK):
        os.close(os.open(path, os.O_RDONLY))  # For the system's own reason.
    return name


def os_error(number: int, path: Path) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))


def local_file(source: Source, resources: ExitStack) -> str:
    """The absolute name of a file that holds `source`. A file object is put back as it was."""
    if isinstance(source, (str, os.PathLike)):
        return readable_file(source)
    if not isinstance(source, (bytes, bytearray, memoryview)) and not hasattr(source, "read"):
        advice = "; the _many forms take several" * isinstance(source, Iterable)
        kind = type(source).__name__
        raise TypeError(f"expected a path, bytes or a binary file, not {kind}{advice}")
    if isinstance(source, io.TextIOBase):
        raise TypeError("the file is open as text: open it with mode 'rb', or give its path")
    descriptor, name = tempfile.mkstemp(prefix=PREFIX)
    resources.callback(discard, name)
    with open(descriptor, "wb") as copy:
        if isinstance(source, (bytes, bytearray, memoryview)):
            copy.write(source)
        else:
            shutil.copyfileobj(source, copy)
            with contextlib.suppress(AttributeError, OSError):  # Not every stream can go back.
                source.seek(-copy.tell(), os.SEEK_CUR)  # type: ignore[attr-defined]
    return name


def plain_suffix(name: str) -> str:
    """The extension with its dot, unless it holds more than letters and digits."""
    suffix = os.path.splitext(name)[1]
    return suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,16}", suffix) else ""


def unique_name(suffix: str = "") -> str:
    return f"{PREFIX}{os.urandom(8).hex()}{suffix}"


def alias(name: str, resources: ExitStack, suffix: str = "") -> str:
    """Another, plain name for a file or a directory."""
    link = os.path.join(tempfile.gettempdir(), unique_name(suffix))
    os.symlink(name, link)
    resources.callback(discard, link)
    return link


def discard(name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name)


def replace(name: str, draft: str) -> None:
    """Move `draft` to `name` in one step, with the owner and permissions of the file there."""
    if os.path.exists(name):
        old, new = os.stat(name), os.stat(draft)
        if hasattr(os, "chown"):
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):  # Only root may give a file away.
                    os.chown(draft, *owner)
        with contextlib.suppress(PermissionError):  # Some file systems have no permissions.
            shutil.copystat(name, draft)
            os.utime(draft, ns=(new.st_atime_ns, new.st_mtime_ns))
    os.replace(draft, name)
