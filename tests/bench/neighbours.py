"""What a noisy borrower costs a guaranteed job, and what CPUs of their own would give back."""

import os
import statistics
import sys
from functools import partial
from typing import Iterator, NamedTuple

from harness import Agent, wait_until
from meters import interleave
from report import Figure
from rig import NODE, Rig

CONFIG = f"{NODE}[queue owner]\ncapacity = 50%\n[queue borrower]\nceiling = 100%\ncapacity = 0\n"
