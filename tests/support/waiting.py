import time


def wait_until(condition, timeout=20.0, message=None):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    delay = 0.001
    while True:
        in_time = time.monotonic() < deadline  # First: a slow look may tell of an earlier moment.
        if value := condition():
            return value
        assert in_time, message() if message else "the condition never held"
        time.sleep(delay)
        delay = min(delay * 2, 0.02)
