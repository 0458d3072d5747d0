"""Measuring time and memory."""

import math
import os
import statistics
import time
from pathlib import Path
from typing import Callable, Iterable, Sequence, TypeVar

KIB = 1024
MIB = 1024 * KIB

Result = TypeVar("Result")


def seconds_to_run(command: Sequence[object], environment: dict[str, str]) -> float:
    """From spawn to exit, with no output. The subprocess module would add its own 0.2 ms."""
    words = list(map(str, command))
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
    started = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(words[0], words, environment, file_actions=quiet), 0)
    elapsed = time.perf_counter() - started
    if status != 0:
        raise RuntimeError(f"{' '.join(words)} exited {os.waitstatus_to_exitcode(status)}")
    return elapsed


def interleave(repeats: int, *trials: Callable[[], Result]) -> list[list[Result]]:
    """Each trial's results. They take turns, also at going first, so that drift hits all alike."""
    results: list[list[Result]] = [[] for _ in trials]
    for repeat in range(repeats):
        for turn in range(len(trials)):
            index = (repeat + turn) % len(trials)
            results[index].append(trials[index]())
    return results


def medians(repeats: int, *trials: Callable[[], float]) -> list[float]:
    return [statistics.median(results) for results in interleave(repeats, *trials)]


def percentile(values: list[float], percent: float) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def _field(path: Path, name: str, base: int = 10) -> int:
    return int(path.read_text().partition(f"\n{name}:")[2].split()[0], base)


def ignores(pid: int, signal: int) -> bool:
    return bool(_field(Path(f"/proc/{pid}/status"), "SigIgn", 16) >> (signal - 1) & 1)


def pss_bytes(pids: Iterable[int]) -> int:
    return KIB * sum(_field(Path(f"/proc/{pid}/smaps_rollup"), "Pss") for pid in pids)


def context_switches(pids: Iterable[int]) -> int:
    """A thread that wakes and sleeps again makes at least one."""
    return sum(_field(thread / "status", name)
               for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()
               for name in ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"))


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of all their threads, to the nanosecond."""
    return sum(int((thread / "schedstat").read_text().split()[0])
               for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()) / 1e9
