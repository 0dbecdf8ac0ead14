"""Waiting for something that another thread or process does."""

import time


def wait_until(condition, timeout=30.0, interval=0.02):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still false after {timeout} s: {condition}")
        time.sleep(interval)
    return value
