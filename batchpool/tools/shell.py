"""Run scripts in warm bash processes, here or behind a prefix such as `ssh host`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from typing_extensions import Unpack

from batchpool import BatchPool, PoolOptions, Program
from batchpool.tools import _scripts
from batchpool.tools._client import Argument, argument_bytes, each
from batchpool.tools._files import Path
from batchpool.tools._scripts import ScriptClient, ScriptError, ScriptResult

__all__ = ["ScriptError", "ScriptResult", "Shell"]

# A script runs in a subshell, so that nothing it does reaches the next. Its status comes back on a
# pipe that all its descendants inherit as descriptor 199. If that pipe stays open, a background job
# is left, and the task lasts for as long as one could still write to stdout or stderr.
_FUNCTIONS = r"""
exec 197>&1
__batchpool_run() {
    exec 198< <(
        exec 199>&1 >&197 197>&- </dev/null
        (
            [[ -z $1 ]] || cd -- "$1" || exit
            shift 2
            . /dev/fd/196
        ) 196<<<"$2"
        echo $? >&199
    )
    local status
    read -r -u 198 status
    while read -r -u 198 -t 0.02 2>/dev/null; (($? > 128)) && __batchpool_writers; do :; done
    exec 198<&-
    return "${status:-255}"
}
__batchpool_writers() {
    local process descriptor
    for process in /proc/[0-9]*/fd; do
        [[ $process/199 -ef /dev/fd/198 ]] || continue
        for descriptor in "$process"/*; do
            [[ $descriptor -ef /dev/fd/1 || $descriptor -ef /dev/fd/2 ]] && return
        done
    done
    [[ ! -d /proc/self/fd ]]
}
"""
# The tokens are printed in pieces, so that a trace of these commands does not hold them.
_TEMPLATE = "{{command}}\nprintf '{%s %s %d}\\n' done {{id}} $?; printf '{%s %s}\\n' end {{id}} >&2"


class Shell(ScriptClient[Argument]):
    """A pool of bash processes. It takes the options of `BatchPool`.

    A script gets its arguments as `$1`, `$2` and so on, and an empty stdin. Without a prefix, it
    starts in the caller's current directory.

    Args:
        prefix: A command that runs bash elsewhere, such as `["ssh", "host"]`.
        executable: The name or path of bash, as the prefix is to get it.
    """

    def __init__(
        self,
        prefix: Iterable[Path] = (),
        *,
        executable: Path = "bash",
        **options: Unpack[PoolOptions],
    ) -> None:
        launcher = list(each(prefix, "prefix"))
        self._is_local = not launcher
        program = Program(
            # Plain words, which mean the same whether or not the prefix hands them to a shell.
            [*launcher, executable, "--noprofile", "--norc"],
            version_command='echo "$BASH_VERSION"',
            setup_commands=[_FUNCTIONS],
            command_template=_TEMPLATE,
            pass_pattern=_scripts.PASS_PATTERN,
            fail_pattern=_scripts.FAIL_PATTERN,
            stderr_end_pattern=_scripts.STDERR_END_PATTERN,
            multiline=True,
            exit_command="exit 0",
            install_hint="install it with your package manager, such as `apt` or `brew`",
        )
        super().__init__(BatchPool(program, **options))

    def _command(self, script: str, args: Sequence[Argument]) -> bytes:
        words = (os.getcwd() if self._is_local else "", script, *args)
        quoted = (argument_bytes(word).replace(b"'", rb"'\''") for word in words)
        return b"__batchpool_run '%b'" % b"' '".join(quoted)
