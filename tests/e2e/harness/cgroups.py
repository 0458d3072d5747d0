"""Finding and removing the cgroups that an agent made."""

import contextlib
import os
from pathlib import Path

from . import machine
from .waiting import wait_until

TOP = Path("/sys/fs/cgroup")
# The cgroup of a unit with Delegate= that the tests run in or below, if they were given one.
DELEGATED = os.environ.get("CAPSCHED_TEST_CGROUP_ROOT")


def mounts() -> list[Path]:
    if (TOP / "cgroup.controllers").exists():
        return [TOP]
    return [path for path in TOP.glob("*") if not path.is_symlink()]


def paths_of(pid: int) -> set[Path]:
    """The process's cgroups, each as a path from the top of its hierarchy."""
    lines = machine.read_proc(pid, "cgroup").decode().splitlines()
    return {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}


def directories(path: Path) -> list[Path]:
    """That cgroup in each hierarchy which has it."""
    return [mount / path for mount in mounts() if (mount / path).is_dir()]


def subtrees_named_after(state: Path) -> list[Path]:
    """The cgroups at the top of the subtree of a private agent that this process started."""
    places = {above for path in paths_of(os.getpid()) for above in (path, *path.parents)}
    return [top for place in places for directory in directories(place)
            for top in directory.glob(f"capsched-{state.name}-*")]


def remove_tree(top: Path) -> None:
    def removed() -> bool:
        for directory, _, files in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):
                if "freezer.state" in files:
                    Path(directory, "freezer.state").write_text("THAWED")
                for pid in Path(directory, "cgroup.procs").read_text().split():
                    machine.kill(int(pid))
                os.rmdir(directory)
        return not top.exists()

    wait_until(removed, f"{top} to go")
