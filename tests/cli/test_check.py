import re

import pytest

from batchpool.cli import main
from tests.cli.support import TOKENS
from tests.support.programs import BLIND, WORKER


@pytest.fixture
def check(capsys):
    def check(*args):
        return main(["check", *args]), capsys.readouterr().out

    return check


def test_an_exact_tool(check):
    status, report = check(
        *["--version-command", "ok('1.0\\n')", "--template", "ID={{id}};{{command}}"],
        *["--pass", "PASS {{id}}", "--fail", "FAIL {{id}}", "--stderr-end", "END {{id}}"],
        *["--failing-command", "fail()", "--exit-command", "die(7)", "--", *WORKER],
    )
    for expected in [
        r"start-up +[\d.]+ m?s; the version command says '1.0'",
        r"exit +(with status 7|.*SIGHUP)",
        r"tokens +.*gets the pass token",
        r"tokens +'fail\(\)' gets the fail token",
        r"reply end +exact",
        r"speed +[\d.]+ m?s a task",
        r"late output +none",
    ]:
        assert re.search(rf"(?m)^ok +{expected}", report), report
    assert status == 0


def test_late_output_and_the_flush_that_covers_it(check):
    command = "ok(); sleep(0.15); err('oops')"
    status, report = check(*TOKENS, "--command", command, "--", *WORKER, BLIND)
    assert re.search("reply end +silence", report)
    flush = re.search(r"PROBLEM late output +'oops'.*--stream-flush ([\d.]+) covers it", report)
    assert float(flush[1]) > 0.15
    assert status == 1


def test_a_missing_fail_token_and_a_tool_that_lingers(check):
    status, report = check(*TOKENS, "--failing-command", "ok()", "--", *WORKER, "at_eof=hang")
    assert re.search(r"PROBLEM tokens +'ok\(\)' gets the pass token", report)
    assert "ignores the end of its input, and SIGHUP ends it" in report
    assert status == 1


def test_a_token_that_never_comes(check):
    status, report = check(*TOKENS, "--timeout", "0.2", "--", "cat")
    assert re.match(r"PROBLEM start-up .*no reply within 0.2 s", report)
    assert status == 1


def test_a_tool_without_a_fail_token_may_fail_on_stderr(check):
    status, report = check(*TOKENS[:4], "--failing-command", "err('no');ok()", "--", *WORKER)
    assert (status, "only stderr shows a failure" in report) == (0, True)


def test_a_line_break_that_was_typed_as_an_escape_is_pointed_out(check):
    template = ["--template", r"{{command}}\nPASS"]
    assert "$'...'" in check(*TOKENS, *template, "--timeout", "0.2", "--", "cat")[1]
