"""The machine that both sides are told they have. It has the partitions `main` and `short`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    cpus: int = 4
    memory_mib: int = 4096
    gpus: int = 0
    # Ids of four digits are all as wide, and are not mistaken for other numbers.
    first_id: int = 7001
