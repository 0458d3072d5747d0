"""What it costs the installed service to count outside use. For the guest, on cgroup v2."""

import time
from pathlib import Path

from harness import Service, systemctl
from meters import context_switches, cpu_seconds
from report import Figure

USERS = 200
SECONDS = 20
FIRST_UID = 20000
# Each instance stands for a login: one process in a user's slice.
TEMPLATE = Path("/run/systemd/system/bench-login@.service")
UNIT = """[Unit]
DefaultDependencies=no
[Service]
Slice=user-%i.slice
ExecStart=sleep infinity
"""


def watch(service: Service) -> tuple[float, int]:
    """The agent's percentage of a CPU, and its wake-ups."""
    pids = [service.pid]
    time.sleep(SECONDS / 2)
    cpu, switches = cpu_seconds(pids), context_switches(pids)
    time.sleep(SECONDS)
    return (cpu_seconds(pids) - cpu) * 100 / SECONDS, context_switches(pids) - switches


def logins(service: Service) -> list[Figure]:
    _, wakeups = watch(service)
    uids = range(FIRST_UID, FIRST_UID + USERS)
    TEMPLATE.write_text(UNIT)
    try:
        systemctl("start", *(f"bench-login@{uid}.service" for uid in uids))
        percent, _ = watch(service)
    finally:
        systemctl("stop", *(f"user-{uid}.slice" for uid in uids))
        TEMPLATE.unlink()
    return [Figure(f"The agent's wake-ups in {SECONDS} s with nobody logged in", wakeups),
            Figure(f"The agent with {USERS} users' slices", percent, "% of a CPU")]
