import itertools

import pytest

from batchpool import BatchPool, CommandFailedError, WorkerStartError
from tests.support.programs import scripted
from tests.support.waiting import wait_until


def number(reply):
    return int(reply.stdout)


def counting(numbers):
    return (f"ok('{n}\\n')" for n in numbers)


def test_results_keep_the_inputs_order(make_pool):
    commands = [f"sleep({n % 3 / 200});ok('{n}\\n')" for n in range(40)]
    assert list(make_pool(max_workers=3).map(commands, parser=number)) == list(range(40))


def test_unordered_results_come_as_they_finish(make_pool, gate):
    commands = [f"until({gate});ok('0\\n')", *counting(range(1, 30))]
    results = make_pool(max_workers=2).map(commands, parser=number, ordered=False)
    assert list(itertools.islice(results, 29)) == list(range(1, 30))
    gate.set()
    assert list(results) == [0]


def test_it_is_lazy_and_reads_endless_input_only_a_little_ahead(make_pool):
    pool, source = make_pool(), itertools.count()
    results = pool.map(counting(source), parser=number)
    assert pool.pids() == []
    assert list(itertools.islice(results, 100)) == list(range(100))
    assert next(source) <= 105


def test_a_result_is_not_held_back_to_fill_the_window(make_pool):
    pool, pulled = make_pool(), []

    def slow_input():
        for n in range(3):
            wait_until(lambda: pool.stats()["tasks"]["passed"] == len(pulled))
            pulled.append(n)
            yield "ok()"

    next(results := pool.map(slow_input()))
    assert len(pulled) <= 2
    results.close()


def test_leaving_early_cancels_the_rest(make_pool, gate, flag):
    pool = make_pool()
    results = pool.map(["ok()", f"until({gate});ok()", *[f"note({flag});ok()"] * 100])
    next(results)
    results.close()
    assert pool.stats()["queued"] == 0
    gate.set()
    pool.shutdown()
    assert flag.text() == ""


def test_errors_come_in_their_place(make_pool):
    pool, given = make_pool(), KeyError()
    commands = ["ok('1\\n')", "fail()", "a\nb", None, "ok('x\\n')", given, "ok('2\\n')"]
    results = list(pool.map(commands, parser=number, return_exceptions=True))
    kinds = [int, CommandFailedError, ValueError, TypeError, ValueError, KeyError, int]
    assert [type(result) for result in results] == kinds
    results = pool.map(commands, parser=number)
    assert next(results) == 1
    with pytest.raises(CommandFailedError):
        next(results)


def test_an_input_that_raises_loses_no_earlier_result(make_pool):
    results = make_pool().map(counting(1 // n for n in (1, 2, 0)), parser=number)
    assert (next(results), next(results)) == (1, 0)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_single_command_is_refused(make_pool):
    with pytest.raises(TypeError, match="iterable of commands"):
        make_pool().map("ok()")


@pytest.mark.parametrize("limit", [{"max_queued": 0}, {"queue_timeout": 0}])
def test_it_does_not_overload_its_own_pool(make_pool, limit):
    pool = make_pool(**limit)
    pool.start()
    assert list(pool.map(counting(range(50)), parser=number)) == list(range(50))


@pytest.mark.parametrize("ordered", [True, False])
def test_it_makes_do_with_the_room_that_others_leave(make_pool, gate, ordered):
    pool = make_pool(max_workers=2, max_queued=0)
    pool.submit(f"until({gate});ok()")
    assert list(pool.map(counting(range(20)), parser=number, ordered=ordered)) == list(range(20))


def test_a_program_that_cannot_start_fails_a_long_input_in_few_attempts(make_pool, flag):
    pool = make_pool(scripted(f"note({flag});die()"))
    errors = list(pool.map(["ok()"] * 100, return_exceptions=True))
    assert [type(error) for error in errors] == [WorkerStartError] * 100
    assert len(flag.text()) < 10


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_it_keeps_its_pool_alive():
    results = BatchPool(scripted()).map(counting(range(20)), parser=number)
    assert list(results) == list(range(20))
