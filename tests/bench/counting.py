"""What it costs the installed service to count outside use. For the guest, on cgroup v2."""

import subprocess
import time
from pathlib import Path

from harness import Service, systemctl, wait_until
from meters import context_switches, cpu_seconds
from report import Figure

USERS = 200
SECONDS = 60  # the agent checks its drop-ins once in this time
IDLE_SECONDS = 20
SETTLING_SECONDS = 5
FIRST_UID = 20000
DROP_INS = Path("/run/systemd/system.control")
# It reads the same cgroups, about as often.
PEER = ["systemd-cgtop", "--batch", "--iterations=0", "--depth=2", "--delay=5"]
# Each instance stands for a login: one process in a user's slice.
TEMPLATE = Path("/run/systemd/system/bench-login@.service")
UNIT = """[Unit]
DefaultDependencies=no
[Service]
Slice=user-%i.slice
ExecStart=sleep infinity
"""


def watch(pids: list[int], seconds: int) -> list[float]:
    """Each one's percentage of a CPU."""
    before = [cpu_seconds([pid]) for pid in pids]
    time.sleep(seconds)
    return [(cpu_seconds([pid]) - used) * 100 / seconds for pid, used in zip(pids, before)]


def count_wakeups(service: Service, reserve: str) -> int:
    pids, config = [service.pid], service.config_file.read_text()
    service.reload(f"[node]\nreserved-memory = {reserve}\n")
    time.sleep(SETTLING_SECONDS)
    before = context_switches(pids)
    time.sleep(IDLE_SECONDS)
    wakeups = context_switches(pids) - before
    service.reload(config)
    return wakeups


def logins(service: Service) -> list[Figure]:
    agent = service.pid
    beyond, within = (count_wakeups(service, reserve) for reserve in ("0", "1G"))
    uids = range(FIRST_UID, FIRST_UID + USERS)
    TEMPLATE.write_text(UNIT)
    try:
        systemctl("start", *(f"bench-login@{uid}.service" for uid in uids))
        wait_until(lambda: len(list(DROP_INS.glob("user-*.d/50-*Weight.conf"))) >= 2 * USERS,
                   "every slice to be weighed", 120)
        with subprocess.Popen(PEER, stdout=subprocess.DEVNULL) as peer:
            time.sleep(SETTLING_SECONDS)
            ours, theirs = watch([agent, peer.pid], SECONDS)
            peer.kill()
    finally:
        systemctl("stop", *(f"user-{uid}.slice" for uid in uids))
        TEMPLATE.unlink()
    return [Figure(f"The agent's wake-ups in {IDLE_SECONDS} s with nobody logged in", within),
            Figure("- While the system uses more than reserved-memory", beyond),
            Figure(f"The agent with {USERS} users' slices", ours, "% of a CPU", PEER[0], theirs)]
