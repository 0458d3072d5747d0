"""The scheduling core alone, as core.c measures it."""

import functools
import subprocess
from typing import Iterator

from meters import medians
from report import Figure
from rig import Rig


def placement_rate(rig: Rig, size: dict[str, int]) -> float:
    command = [str(rig.build / "tests/bench/core"), *map(str, size.values())]
    return float(subprocess.check_output(command, text=True).split()[-2])


def core(rig: Rig) -> Iterator[Figure]:
    full = {"nodes": rig.size(10_000), "queues": 1000, "waiting tasks": rig.size(1_000_000)}
    sizes = [full, *({**full, name: count // 10} for name, count in full.items())]
    rate, *smaller = medians(rig.size(3),
                             *(functools.partial(placement_rate, rig, size) for size in sizes))
    described = ", ".join(f"{count:,} {name}" for name, count in full.items())
    yield Figure(f"Placements by the scheduler alone, {described}", rate, "/s")
    for (name, count), other in zip(full.items(), smaller):
        yield Figure("- Time for each placement", 1e6 / rate, "us",
                     f"{count // 10:,} {name}", 1e6 / other)
