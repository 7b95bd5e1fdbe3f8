import time


def wait_until(condition, timeout=20.0, message=None):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    delay = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, message() if message else "the condition never held"
        time.sleep(delay)
        delay = min(delay * 2, 0.02)
    return value
