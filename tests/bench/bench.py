"""Measures capsched beside its peers and prints a table. See docs/performance.md."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import browsing
import clustering
import footprint
import growing
import launching
import lost_work
import neighbors
import placing
import reclaiming
import storing
from report import Figure, table
from rig import Rig

ROWS = {row.__name__: row for row in (
    launching.array, launching.run, reclaiming.reclaim, reclaiming.deadlines,
    neighbors.neighbors, lost_work.borrowing, storing.submit, storing.backlog, growing.listing,
    growing.printing, growing.alternate, growing.chain, growing.queues, growing.crowd,
    browsing.web, placing.core, footprint.idle, footprint.memory, footprint.vmem,
    footprint.outside, clustering.cluster, clustering.hundred)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--rows", type=lambda text: text.replace(",", " ").split(), default=[],
                        help=f"some of {','.join(ROWS)}")
    parser.add_argument("--directory", type=Path, default=Path("/var/tmp"),
                        help="where the agents keep their state (%(default)s)")
    parser.add_argument("--quick", action="store_true", help="a tenth of each size, for a trial")
    options = parser.parse_args()
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"there is no row '{name}'. Choose from: {', '.join(ROWS)}")
    if not options.directory.is_dir():
        parser.error(f"{options.directory} is not a directory")
    if file_system(options.directory) in ("tmpfs", "ramfs"):
        parser.error(f"{options.directory} is in memory, where syncing costs nothing. "
                     "Name a --directory on a disk")
    return options


def file_system(directory: Path) -> str:
    return subprocess.check_output(["df", "--output=fstype", directory], text=True).split()[-1]


def describe_machine(directory: Path) -> str:
    return (f"Linux {platform.release()}, {len(os.sched_getaffinity(0))} CPUs, "
            f"state on {file_system(directory)}, load {os.getloadavg()[0]:.2f} before the run")


def main() -> None:
    options = parse_options()
    # Unwinding is what removes the agents, their tasks and their cgroups.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    os.environ["TMPDIR"] = tempfile.tempdir = str(options.directory.resolve())
    machine = describe_machine(options.directory)
    rig = Rig(options.build_dir.resolve(), options.quick)
    figures: list[Figure] = []
    try:
        for name in options.rows or ROWS:
            started = time.monotonic()
            figures += ROWS[name](rig)
            print(f"  BENCH {name} ({time.monotonic() - started:.0f} s)", file=sys.stderr)
    finally:
        print(f"\n{machine}\n\n{table(figures)}")


if __name__ == "__main__":
    main()
