"""Measures the installed service beside Slurm. It takes over the machine, so it runs in the guest
only: use `make bench-vm`."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import counting
import slurm
from harness import Service, systemctl
from harness.machine import Programs, with_descendants
from launching import array_rate, xargs_rate
from meters import MIB, medians, pss_bytes
from report import Figure, table
from rig import NODE, SLOTS

REPEATS = 3
TASKS = 300
SLURM_TASKS = 40  # fewer, to keep the run short


def begin(step: str) -> None:
    print(f"  BENCH {step} ({time.monotonic():.0f} s after boot)", file=sys.stderr)


def install() -> Service:
    subprocess.run(["cp", "-r", "root/.", "/"], check=True)
    systemctl("daemon-reload")
    Service.config_file.write_text(NODE)
    service = Service(Programs.installed(Path(Path("prefix").read_text().strip())))
    service.start_afresh()
    return service


def idle_pss(service: Service) -> Figure:
    def of_units(*units: str) -> float:
        first = {int(service.unit_property("MainPID", unit)) for unit in units}
        return pss_bytes(with_descendants(first)) / MIB

    service.cli("run", "/bin/true")
    slurm.array_rate(service.work, 1)
    time.sleep(2)
    return Figure("Idle daemons, PSS", of_units("capsched.service", "capsched-tasks.service"),
                  "MiB", "Slurm", of_units(*slurm.UNITS))


def cpu_for_a_task(service: Service) -> list[Figure]:
    tasks = service.unit_property("ControlGroup", "capsched-tasks.service")
    groups = {"the task": f"{tasks}/queues", "the keeper": f"{tasks}/keeper",
              "the agent": service.unit_property("ControlGroup"),
              "journald": service.unit_property("ControlGroup", "systemd-journald.service")}

    def used_usec(group: str) -> int:
        return int(Path(f"/sys/fs/cgroup{group}/cpu.stat").read_text().split()[1])

    before = {name: used_usec(group) for name, group in groups.items()}
    array_rate(service, TASKS)
    return [Figure(f"- CPU time for each task, in {name}",
                   (used_usec(group) - before[name]) / TASKS / 1000, "ms")
            for name, group in groups.items()]


def main() -> None:
    if socket.gethostname() != "guest" or "GUEST_CGROUP" not in os.environ:
        sys.exit(__doc__)
    begin("starting capsched")
    service = install()
    begin("logins")
    logins = counting.logins(service) if os.environ["GUEST_CGROUP"] == "v2" else []
    begin("starting Slurm")
    slurm.start()
    begin("idle")
    idle = idle_pss(service)
    begin("arrays")
    ours, theirs, xargs = medians(REPEATS, lambda: array_rate(service, TASKS),
                                  lambda: slurm.array_rate(service.work, SLURM_TASKS),
                                  lambda: xargs_rate(service, TASKS))
    costs = cpu_for_a_task(service) if os.environ["GUEST_CGROUP"] == "v2" else []
    measure = f"Array of {TASKS} /bin/true in the guest"
    print(f"Linux {os.uname().release} under {os.environ['GUEST_ACCELERATOR']}, "
          f"cgroup {os.environ['GUEST_CGROUP']}, {slurm.version()}\n")
    print(table([
        Figure(measure, ours, "/s", "Slurm", theirs),
        Figure(measure, ours, "/s", f"xargs -P{SLOTS}", xargs), *costs, idle, *logins]))


if __name__ == "__main__":
    main()
