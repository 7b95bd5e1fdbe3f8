"""Framing, without a process: however the bytes are split, the replies are the same."""

import random
import re

import pytest

from batchpool import Frame, Program
from batchpool.protocol._conversation import Conversation, Need
from batchpool.protocol._exchange import Exchange
from batchpool.protocol._lines import LineFilter
from batchpool.protocol._tokens import Token, fresh_ids

TEMPLATE = "{{command}} {{id}}"
NOISE = [
    *(b"\n", b"\r\n", b"\r", b" ", b"BYPASS\n", b"xPASS", b"xFAILED\n", b"{ready}\n", b"\xff\x00"),
    *("é中🙂".encode(), b"{ready123456789012345678:0}\n", b"7" * 30, b"x" * 5000),
]


def program(**options):
    return Program(["tool"], version_command="v", **options)


def noise(rng):
    return b"".join(rng.choices(NOISE, k=rng.randrange(6)))


def pieces(rng, data):
    sizes = rng.choice([[1], [1, 2, 3], [1, 7, 100], [5000], [10**6]])
    start = 0
    while start < len(data):
        # Dribbling through the long filler would only make the test slow.
        size = 4000 if data.startswith(b"x" * 50, start) else rng.choice(sizes)
        yield data[start : start + size]
        start += size


def converse(tool, rng, exchanges, stdout, stderr):
    """Feed both streams, split and interleaved at random, and end as an idle worker would."""
    conversation = Conversation(tool, None)
    filters = {stream: LineFilter(tool, stream) for stream in ("stdout", "stderr")}
    conversation.expected.extend(exchanges)
    conversation.admit()
    reads = {"stdout": list(pieces(rng, stdout)), "stderr": list(pieces(rng, stderr))}
    order = [stream for stream, parts in reads.items() for _ in parts]
    rng.shuffle(order)
    for stream in order:
        conversation.receive_filtered(stream, filters[stream].feed(reads[stream].pop(0)))
    for stream, lines in filters.items():
        conversation.receive_filtered(stream, lines.flush())
    assert conversation.need() is not Need.OUTPUT
    conversation.finish("idle")
    assert conversation.answered == exchanges
    return conversation


class Shown(dict):
    def add(self, data, stream):
        self[stream] = self.get(stream, b"") + data


@pytest.mark.parametrize("seed", range(4))
def test_fixed_tokens_survive_any_splitting(seed):
    rng = random.Random(seed)
    tool = program(pass_pattern="PASS", fail_pattern=r"FAIL (?P<code>\d+)")
    for _ in range(150):
        body, warning, passed = noise(rng) + b"\n", noise(rng), rng.random() < 0.5
        token = (b"PASS" if passed else b"FAIL 127") + rng.choice([b"\n", b"\r\n", b""])
        exchange = Exchange(b"c", b"1", on_output=(shown := Shown()).add)
        assert not converse(tool, rng, [exchange], body + token, warning).notices
        assert (exchange.stdout, exchange.stderr, exchange.failed) == (body, warning, not passed)
        assert exchange.groups == ({} if passed else {"code": "127"})
        assert (shown["stdout"], shown.get("stderr", b"")) == (body, warning)


@pytest.mark.parametrize("seed", range(4))
def test_pipelined_tokens_with_ids_survive_any_splitting(seed):
    rng, ids = random.Random(seed), fresh_ids()
    tool = program(
        command_template=TEMPLATE,
        pass_pattern=r"{ready{{id}}:(?P<status>\d+)}",
        stderr_end_pattern="E{{id}}",
    )
    for _ in range(60):
        exchanges = [Exchange(b"c", next(ids)) for _ in range(rng.randint(1, 5))]
        wanted = [(noise(rng), noise(rng), {"status": str(rng.randrange(200))}) for _ in exchanges]
        stdout = stderr = b""
        for exchange, (body, warning, groups) in zip(exchanges, wanted, strict=True):
            ending = rng.choice([b"\n", b"\r\n"])
            stdout += body + b"{ready%b:%b}" % (exchange.id, groups["status"].encode()) + ending
            stderr += warning + b"E" + exchange.id + ending
        assert not converse(tool, rng, exchanges, stdout, stderr).notices
        assert [(e.stdout, e.stderr, e.groups) for e in exchanges] == wanted


@pytest.mark.parametrize("seed", range(2))
def test_frames_survive_any_splitting(seed):
    def framing(data, command):
        start = data.find(b"\n") + 1
        return Frame(start + int(data[:start]), start) if start else None

    rng = random.Random(seed)
    tool = program(framing=framing, stderr="log")
    for _ in range(100):
        bodies = [noise(rng) for _ in range(rng.randint(1, 5))]
        exchanges = [Exchange(b"c", b"1") for _ in bodies]
        stdout = b"".join(b"%d\n%b" % (len(body), body) for body in bodies)
        assert not converse(tool, rng, exchanges, stdout, noise(rng)).notices
        assert [exchange.stdout for exchange in exchanges] == bodies


@pytest.mark.parametrize("seed", range(2))
def test_line_callbacks_survive_any_splitting(seed):
    rng = random.Random(seed)
    tool = program(
        pass_pattern="PASS",
        is_retirement_request=lambda line, stream: line == "BYE é",
        should_ignore_stderr_line=lambda line: line == "noise 中",
    )
    for _ in range(100):
        before, after, warning = noise(rng) + b"\n", noise(rng) + b"\n", noise(rng)
        ending = rng.choice([b"\n", b"\r\n"])
        stdout = before + "BYE é".encode() + ending + after + b"PASS" + ending
        exchange = Exchange(b"c", b"1")
        stderr = "noise 中".encode() + ending + warning
        conversation = converse(tool, rng, [exchange], stdout, stderr)
        assert (exchange.stdout, exchange.stderr) == (before + after, warning)
        assert [notice.reason for notice in conversation.notices] == ["retired"]


@pytest.mark.parametrize("late", [[b"\n"], [b"\r\n"], [b"\r", b"\n"]])
def test_a_line_ending_that_follows_a_token_late_is_dropped(late):
    conversation = Conversation(program(pass_pattern="PASS"), None)
    for reads in ([b"PASS"], [*late, b"\nown\nPASS"]):
        conversation.expected.append(exchange := Exchange(b"c", b"1"))
        conversation.admit()
        for data in reads:
            conversation.receive("stdout", data)
        conversation.finish("idle")
    assert exchange.stdout == b"\nown\n"


def test_a_reply_that_awaits_its_fence_does_not_wait_for_the_next_one():
    tool = program(command_template=TEMPLATE, pass_pattern="P{{id}}", stderr_end_pattern="E{{id}}")
    conversation, ids = Conversation(tool, None), fresh_ids()
    first, second = Exchange(b"c", next(ids)), Exchange(b"c", next(ids))
    for exchange, stream, token in ((first, "stdout", b"P"), (second, "stderr", b"E")):
        conversation.expected.append(exchange)
        conversation.admit()
        conversation.receive(stream, token + first.id + b"\n")
    assert conversation.answered == [first]


def test_the_quick_search_never_hides_a_match():
    rng = random.Random(1)
    parts = ["a", "b", "ab", r"\.", "{", "}", "?", "*", "+", "{0,1}", "{,2}", "|", "(b)", "[ab]"]
    matches = 0
    for _ in range(3000):
        source = "".join(rng.choices(parts, k=rng.randint(1, 4)))
        try:
            regex = re.compile(source)
        except re.error:
            continue
        token = Token("pass_pattern", source, "pass", "utf-8")
        for _ in range(20):
            line = "".join(rng.choices("ab.{}", k=rng.randint(0, 3)))
            if regex.fullmatch(line):
                matches += 1
                assert line.encode().startswith(token.prefix), source
            if token.literal:
                assert ([line.encode()] == token.literal) == bool(regex.fullmatch(line)), source
    assert matches > 1000


def test_only_the_tasks_own_id_makes_a_token():
    own, other = "1" * 18, "2" * 18
    token = Token("pass_pattern", re.compile(r"ok {{id}} (?P<n>\d)"), "pass", "utf-8")
    assert token.match(f"{own} ok {other} 1", own.encode()) is None
    assert token.match(f"ok {other} 1, ok {own} 2", own.encode())["n"] == "2"


def test_ids_are_fresh_runs_of_digits_whatever_the_host_seeds():
    drawn = []
    for _ in range(2):
        random.seed(0)
        ids = fresh_ids()
        drawn += [next(ids) for _ in range(1000)]
    assert len(set(drawn)) == 2000
    assert all(re.fullmatch(rb"[1-9]\d{17}", each) for each in drawn)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("a" * 65536, True),
        ("a" * 65537, False),
        ("中" * 65536, True),
        ("🙂" * 32769, False),
        ("🙂" * 32768, True),
        ("a" * 400_000, False),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("size", [1000, 10**6])
def test_only_lines_up_to_65536_utf16_units_can_be_requests(line, offered, size):
    tool = program(pass_pattern="P", is_retirement_request=lambda line, stream: line != "next")
    lines, data = LineFilter(tool, "stdout"), f"{line}\r\nnext\n".encode()
    results = [lines.feed(data[start : start + size]) for start in range(0, len(data), size)]
    assert any(result.retire for result in results) == offered
    assert b"".join(result.data for result in results) == (b"next\n" if offered else data)


@pytest.mark.parametrize(
    ("line", "offered"),
    [("a" * 65536, True), ("a" * 65537, False), ("中" * 21846, False)],
    ids=range(3),
)
def test_only_lines_up_to_64_kib_can_be_ignored(line, offered):
    tool = program(pass_pattern="P", should_ignore_stderr_line=lambda line: True)
    data = f"{line}\n".encode()
    assert LineFilter(tool, "stderr").feed(data).data == (b"" if offered else data)


def test_pieces_are_not_joined_across_a_flush_and_a_fragment_is_no_request():
    seen = []
    tool = program(pass_pattern="P", is_retirement_request=lambda line, stream: seen.append(line))
    lines = LineFilter(tool, "stdout")
    assert [lines.feed(b"B").data, lines.flush().data, lines.feed(b"YE\n").data] == [
        b"",
        b"B",
        b"YE\n",
    ]
    assert seen == ["YE"]
