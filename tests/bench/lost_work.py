"""The work that reclaims cost, on an invented workload that `capsched simulate` replays."""

import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Iterator

from report import Figure
from rig import Rig

QUEUES = 4
USERS = 60
CPUS = 128
GIB_PER_CPU = 2
NODE_GIB = 512
# Most jobs are narrow and brief, and most of the work is in the few that are neither.
WIDTHS = {1: 30, 2: 10, 4: 15, 8: 10, 16: 12, 32: 15, 64: 8}
MEAN_GAP_SECONDS = 170


def invent_jobs(count: int, gib_per_cpu: int) -> Iterator[dict[str, Any]]:
    """Users come in bursts, so that queues lend and then want their share back."""
    draw = random.Random(1)
    at, user = 0.0, 0
    for number in range(count):
        if draw.random() < 0.1:
            user = draw.randrange(USERS)
        at += draw.expovariate(1 / MEAN_GAP_SECONDS)
        [cpus] = draw.choices(list(WIDTHS), list(WIDTHS.values()))
        yield {"at": round(at), "submit": f"j{number}", "user": f"u{user}",
               "queue": f"q{user % QUEUES}", "cpus": cpus, "mem": f"{cpus * gib_per_cpu}G",
               "runtime": round(min(draw.lognormvariate(4.8, 2.1), 86400)) + 1}


def replay(rig: Rig, on_reclaim: str, swap_gib: int, gib_per_cpu: int) -> dict[str, float]:
    node = {"at": 0, "node": "n1", "cpus": CPUS, "mem": f"{NODE_GIB}G", "swap": f"{swap_gib}G"}
    jobs = ({**job, "on_reclaim": on_reclaim} for job in invent_jobs(rig.size(20_000), gib_per_cpu))
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "capsched.conf")
        config.write_text("".join(f"[queue q{number}]\n" for number in range(QUEUES)))
        output = subprocess.check_output(
            [rig.build / "capsched", "simulate", "--json", "--config", config, "-"], text=True,
            input="\n".join(map(json.dumps, [node, *jobs])))
    total: dict[str, float] = json.loads(output)["total"]
    return total


def borrowing(rig: Rig) -> Iterator[Figure]:
    misses = 0.0
    for gib_per_cpu in GIB_PER_CPU, NODE_GIB // CPUS:
        requeued = replay(rig, "requeue", 0, gib_per_cpu)["lost_cpu_seconds"] / 3600
        for swap_gib in NODE_GIB, 0:
            total = replay(rig, "auto", swap_gib, gib_per_cpu)
            misses += total["deadlines_missed"]
            yield Figure(f"Work lost to reclaims, {gib_per_cpu}G a CPU, "
                         f"{'with' if swap_gib else 'no'} swap",
                         total["lost_cpu_seconds"] / 3600, "CPU-h", "requeue", requeued)
    yield Figure("- Deadlines missed in those four", misses)
