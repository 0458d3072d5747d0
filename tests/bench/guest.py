"""Measures the installed service beside its peers. It takes over the machine, so it runs in the
guest only: use `make bench-vm`."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Iterator

import counting
import slurm
from harness import Service, systemctl
from harness.machine import Programs, with_descendants
from launching import array_rate, compare_arrays
from meters import MIB, medians, pss_bytes
from report import Figure, table
from rig import NODE

TASKS = 300
SLURM_REPEATS = 3
SLURM_TASKS = 40  # fewer, to keep the run short
UNITS = ("capsched.service", "capsched-tasks.service")


def install() -> Service:
    subprocess.run(["cp", "-r", "root/.", "/"], check=True)
    systemctl("daemon-reload")
    Service.config_file.write_text(NODE)
    service = Service(Programs.installed(Path(Path("prefix").read_text().strip())))
    service.start_afresh()
    return service


def is_on_v2() -> bool:
    return os.environ["GUEST_CGROUP"] == "v2"


def settled_mib(service: Service, units: tuple[str, ...]) -> float:
    time.sleep(2)
    first = {int(service.unit_property("MainPID", unit)) for unit in units}
    return pss_bytes(with_descendants(first)) / MIB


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


def idle(service: Service) -> Iterator[Figure]:
    service.cli("run", "/bin/true")
    yield Figure("Idle agent and keeper in the guest, PSS", settled_mib(service, UNITS), "MiB")


def logins(service: Service) -> Iterator[Figure]:
    if is_on_v2():
        yield from counting.logins(service)


def array(service: Service) -> Iterator[Figure]:
    yield from compare_arrays(service, Path("build").resolve(), TASKS, " in the guest")
    if is_on_v2():
        yield from cpu_for_a_task(service)


def against_slurm(service: Service) -> Iterator[Figure]:
    slurm.start()
    service.start_afresh()
    service.cli("run", "/bin/true")
    slurm.array_rate(service.work, 1)
    yield Figure("Idle daemons, PSS", settled_mib(service, UNITS), "MiB",
                 slurm.version(), settled_mib(service, slurm.UNITS))
    ours, theirs = medians(SLURM_REPEATS, lambda: array_rate(service, TASKS),
                           lambda: slurm.array_rate(service.work, SLURM_TASKS))
    yield Figure(f"Array of {TASKS} /bin/true in the guest", ours, "/s", slurm.version(), theirs)


# They run in this order, since Slurm's daemons stay once they are started.
ROWS = {"idle": idle, "array": array, "logins": logins, "slurm": against_slurm}


def main() -> None:
    if socket.gethostname() != "guest" or "GUEST_CGROUP" not in os.environ:
        sys.exit(__doc__)
    chosen = " ".join(sys.argv[1:]).replace(",", " ").split() or list(ROWS)
    for name in chosen:
        if name not in ROWS:
            sys.exit(f"There is no row '{name}' in the guest. Choose from: {', '.join(ROWS)}")
    service = install()
    figures: list[Figure] = []
    try:
        for name in filter(chosen.__contains__, ROWS):
            print(f"  BENCH {name} ({time.monotonic():.0f} s after boot)", file=sys.stderr)
            figures += ROWS[name](service)
    finally:
        print(f"\nLinux {os.uname().release} under {os.environ['GUEST_ACCELERATOR']}, "
              f"cgroup {os.environ['GUEST_CGROUP']}\n\n{table(figures)}")


if __name__ == "__main__":
    main()
