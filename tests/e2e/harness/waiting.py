"""Deadlines."""

import os
import time
from typing import Callable, Optional, TypeVar

T = TypeVar("T")

# The guest sets this when it is emulated. Raise it on a slow machine too.
TIME_SCALE = float(os.environ.get("CAPSCHED_TEST_TIME_SCALE", "1"))
DEFAULT_TIMEOUT = 30.0


def scaled(seconds: float) -> float:
    return seconds * TIME_SCALE


def wait_until(condition: Callable[[], Optional[T]], what: str = "a condition",
               timeout: float = DEFAULT_TIMEOUT) -> T:
    """Returns the condition's first true value, or fails at the deadline."""
    deadline = time.monotonic() + scaled(timeout)
    pause = 0.005
    while True:
        late = time.monotonic() > deadline
        value = condition()
        if value:
            return value
        if late:
            raise AssertionError(f"Waited {scaled(timeout):g} s in vain for {what}")
        time.sleep(scaled(pause))
        pause = min(pause * 1.5, 0.05)
