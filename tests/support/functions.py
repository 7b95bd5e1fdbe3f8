"""Functions for the Python worker. Only the standard library, so any interpreter can load them."""

import os
import sys
import time


def echo(value):
    return value


def evaluate(expression):
    return eval(expression, {"os": os, "sys": sys, "time": time, "divide": divide})


def divide(number):
    return 1 / number


def pid_then_retire(retiring):
    from batchpool.tools.python import retire

    if retiring:
        retire()
    return os.getpid()
