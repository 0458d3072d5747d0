"""The machine that the tests run on: its users and processes, and the programs under test."""

import contextlib
import os
import pwd
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Optional

# The cgroup layout of the throwaway guest, in which tests may change anything; None elsewhere.
IN_GUEST = os.environ.get("CAPSCHED_TEST_GUEST")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
SWAP_FILE = Path("/var/tmp/swap")  # made only in the guest


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]

    @staticmethod
    def named(name: str) -> "User":
        entry = pwd.getpwnam(name)
        return User(name, entry.pw_uid, entry.pw_gid, tuple(os.getgrouplist(name, entry.pw_gid)))


def popen_identity(user: Optional[User]) -> dict[str, Any]:
    return {"user": user.uid, "group": user.gid, "extra_groups": user.groups} if user else {}


@contextlib.contextmanager
def acting_as(user: Optional[User]) -> Iterator[None]:
    """Changes the effective identity, which is the one that a socket's peer is told."""
    if user is None:
        yield
        return
    uid, gid, groups = os.geteuid(), os.getegid(), os.getgroups()
    os.setgroups(user.groups)
    os.setegid(user.gid)
    os.seteuid(user.uid)
    try:
        yield
    finally:
        os.seteuid(uid)
        os.setegid(gid)
        os.setgroups(groups)


@dataclass(frozen=True)
class Programs:
    capsched: Path
    capschedd: Path
    keeper: Path
    slurm: Path  # the directory of Slurm's commands

    @staticmethod
    def installed(prefix: Path) -> "Programs":
        return Programs(prefix / "bin/capsched", prefix / "sbin/capschedd",
                        prefix / "libexec/capsched/capsched-keeper", prefix / "bin")

    @staticmethod
    def copied(source: Path, target: Path) -> "Programs":
        """Copies can be run by any user, and a build cannot change them under a test."""
        programs = Programs(target / "capsched", target / "capschedd", target / "capsched-keeper",
                            target / "slurm")
        if (source / "slurm").exists():
            shutil.copytree(source / "slurm", programs.slurm, symlinks=True,
                            ignore=shutil.ignore_patterns("capsched"))
            (programs.slurm / "capsched").symlink_to(programs.capsched)
            programs.slurm.chmod(0o755)
        for program in (programs.capsched, programs.capschedd, programs.keeper,
                        target / "capsched-slurm"):
            if (source / program.name).exists():
                shutil.copyfile(source / program.name, program)
                program.chmod(0o755)
        target.chmod(0o755)
        return programs


def read_proc(pid: int, name: str) -> bytes:
    """Empty if the process has gone or is not ours to look at."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def _stat(pid: int) -> list[bytes]:
    return read_proc(pid, "stat").rpartition(b")")[2].split()


def is_alive(pid: int) -> bool:
    """A zombie is not."""
    return _stat(pid)[:1] not in ([], [b"Z"], [b"X"])


def is_stopped(pid: int) -> bool:
    return _stat(pid)[:1] == [b"T"]


def parent_of(pid: int) -> Optional[int]:
    fields = _stat(pid)
    return int(fields[1]) if fields else None


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def with_descendants(pids: set[int]) -> set[int]:
    parents = {pid: parent_of(pid) for pid in all_pids()}
    found = set(pids)
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return found


def describe(pid: int) -> str:
    return f"{pid} " + read_proc(pid, "cmdline").replace(b"\0", b" ").decode(errors="replace")


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
