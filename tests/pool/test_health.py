import pytest

from batchpool import HealthCheckFailed
from tests.support.programs import exact, scripted
from tests.support.waiting import wait_until


@pytest.fixture
def checked(flag):
    return scripted(health_check_command=f"note({flag}, 'h');ok()")


def test_a_check_follows_every_fail_token_and_no_pass(make_pool, checked, flag):
    pool = make_pool(checked, health_check_interval=0)
    commands = [
        f"note({flag}, '{word[0]}');{word}()" for word in ("ok", "fail", "fail", "ok", "ok")
    ]
    assert len({reply.pid for reply in pool.map(commands, check=False)}) == 1
    assert flag.text() == "ofhfhoo"


def test_a_check_follows_a_parser_that_raises(make_pool, checked, flag):
    pool = make_pool(checked)
    with pytest.raises(ZeroDivisionError):
        pool.run("ok()", parser=lambda reply: 1 / 0)
    assert isinstance(
        pool.submit("ok()", parser=lambda reply: 1 / 0).exception(), ZeroDivisionError
    )
    pool.run(f"note({flag}, 't');ok()")
    assert flag.text() == "hht"


def test_checks_repeat_on_an_idle_worker_and_do_not_keep_it_alive(make_pool, checked, flag):
    pool = make_pool(checked, health_check_interval=0.02, max_idle=1)
    pool.start()
    assert pool.await_end().reason == "idle"
    assert len(flag.text()) >= 3


def test_checks_fit_between_the_tasks_of_a_busy_worker(make_pool, checked, flag):
    pool = make_pool(checked, health_check_interval=0.02)
    list(pool.map([f"note({flag}, 't');sleep(.03);ok()"] * 3))
    assert flag.text().startswith("ththt")


@pytest.mark.parametrize("program", [scripted, exact])
@pytest.mark.parametrize("check", ["err('hm\\n');ok()", "fail()", "hang()"])
def test_an_unhealthy_worker_is_replaced(make_pool, program, check):
    pool = make_pool(
        program(health_check_command=check), task_timeout=0.3 if "hang" in check else 30
    )
    sick = pool.run("fail()", check=False, timeout=30).pid
    assert pool.run("ok()", timeout=30).pid != sick
    assert (pool.await_event(HealthCheckFailed).pid, pool.await_end().reason) == (sick, "unhealthy")


def test_ignored_lines_are_not_stderr_to_a_check(make_pool, flag):
    check = f"err('noise\\n');note({flag});ok()"
    program = scripted(health_check_command=check, should_ignore_stderr_line="noise".__eq__)
    pool = make_pool(program)
    assert pool.run("fail()", check=False).pid == pool.run("ok()").pid
    assert flag.text() == "x"


def test_a_line_that_is_not_ignored_fails_a_check(make_pool):
    check = "err('other\\n');ok()"
    program = scripted(health_check_command=check, should_ignore_stderr_line="noise".__eq__)
    pool = make_pool(program, health_check_interval=0.01)
    pool.start()
    assert wait_until(lambda: pool.seen(HealthCheckFailed))[0].error.stderr_tail == "other\n"


def test_a_worker_that_dies_in_its_check_has_failed_it(make_pool):
    pool = make_pool(scripted(health_check_command="die()"))
    pool.run("fail()", check=False)
    assert pool.await_event(HealthCheckFailed).error.exit_status == 3
