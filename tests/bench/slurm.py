"""One-node Slurm in the guest, with a cgroup for each task and a record of each job."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Callable

from harness import systemctl, wait_until
from rig import SLOTS

UNITS = ("slurmctld.service", "slurmd.service", "munge.service")
COMPLETIONS = Path("/var/log/slurm/completions")
# The scheduler's parameters take away its pauses, which would otherwise be most of the time.
CONFIGURATION = f"""\
ClusterName=bench
SlurmctldHost=guest
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
JobCompType=jobcomp/filetxt
JobCompLoc={COMPLETIONS}
DefMemPerCPU=256
NodeName=guest CPUs={SLOTS} RealMemory=2500
PartitionName=all Nodes=guest Default=YES
"""


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _wait(condition: Callable[[], bool], what: str, timeout: float) -> None:
    try:
        wait_until(condition, what, timeout)
    except AssertionError:
        print(_output("journalctl", "--lines=30", "--unit=slurm*"), file=sys.stderr)
        raise


def version() -> str:
    return _output("sinfo", "--version")


def start() -> None:
    # Slurm resolves no name while 127.0.0.1 is the machine's only address.
    Path("/etc/systemd/network/lo.network").write_text(
        "[Match]\nName=lo\n[Network]\nAddress=127.0.0.2/8\n")
    systemctl("start", "systemd-networkd.service", "munge.service")
    Path("/etc/slurm/slurm.conf").write_text(CONFIGURATION)
    Path("/etc/slurm/cgroup.conf").write_text("ConstrainCores=yes\nConstrainRAMSpace=yes\n")
    systemctl("reset-failed")
    systemctl("restart", "slurmctld.service", "slurmd.service")
    _wait(lambda: _output("sinfo", "--noheader", "--format=%t") == "idle", "Slurm's node", 10)


def _completions() -> list[str]:
    return COMPLETIONS.read_text().splitlines() if COMPLETIONS.exists() else []


def array_rate(directory: Path, tasks: int) -> float:
    """The end is read from the job log, since `sbatch --wait` looks only every few seconds."""
    script = directory / "true"
    script.write_text("#!/bin/true\n")
    before = len(_completions())
    started = time.perf_counter()
    subprocess.run(["sbatch", "--quiet", f"--array=1-{tasks}", "--output=/dev/null", script],
                   check=True, cwd=directory)
    _wait(lambda: len(_completions()) == before + tasks, "Slurm's array to end", 5 + tasks)
    elapsed = time.perf_counter() - started
    assert all("JobState=COMPLETED" in line for line in _completions())
    return tasks / elapsed
