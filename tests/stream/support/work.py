"""What the pools' workers run."""

import time


def square(payload):
    time.sleep(0.001)
    return {"square": payload["n"] ** 2}
