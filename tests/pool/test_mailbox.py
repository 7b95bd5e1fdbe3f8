import math
import threading
import time

from batchpool._mailbox import Mailbox


def test_a_wait_ends_however_near_its_deadline_is():
    mailbox, calls = Mailbox(), []
    for n in range(3000):
        mailbox.post(calls.append, n)
        mailbox.wait(math.inf)
        mailbox.deliver()
        mailbox.wait(time.monotonic() + n * 1e-9)
    assert calls == list(range(3000))


def test_no_message_is_missed():
    mailbox, calls = Mailbox(), []

    def post_many():
        for n in range(20_000):
            mailbox.post(calls.append, n)

    threads = [threading.Thread(target=post_many) for _ in range(3)]
    for thread in threads:
        thread.start()
    while len(calls) < 60_000:
        mailbox.wait(math.inf)
        mailbox.deliver()
    assert sorted(calls) == sorted([*range(20_000)] * 3)
