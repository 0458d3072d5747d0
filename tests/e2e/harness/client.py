"""Using an agent, private or installed, through the command line and the socket."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Optional

import pytest

from . import machine
from .machine import Programs, User
from .varlink import Varlink
from .waiting import DEFAULT_TIMEOUT, scaled, wait_until

# Marks the environment of all that a test starts, so that its leftovers can be told from other
# people's processes.
MARK = "CAPSCHED_TEST_DIRECTORY"
DEFAULT_NODE = "[node]\ncpus = 4\nmemory = 4G\n"


def with_node(config: str) -> str:
    """Gives a configuration that has no [node] the same capacity on every machine."""
    return config if "[node]" in config.lower() else f"{config}\n{DEFAULT_NODE}"


class Client:
    """Commands run in `work`, which every user may write, and by default as `user`."""

    def __init__(self, programs: Programs, user: Optional[User] = None) -> None:
        self.programs = programs
        self.user = user
        # Not under pytest's own directory: that is private, and too long for a socket's path.
        self.directory = Path(tempfile.mkdtemp(prefix="capsched-test-")).resolve()
        self.directory.chmod(0o755)
        if user:
            os.chown(self.directory, user.uid, user.gid)
        self.work = self._shared_directory("work")
        self.socket = self.directory / "socket"
        self._reports = self._shared_directory("sanitizer")
        self._children: list[subprocess.Popen] = []

    def _shared_directory(self, name: str) -> Path:
        path = self.directory / name
        path.mkdir()
        path.chmod(0o1777)
        return path

    def environment(self, changes: Optional[dict[str, str]] = None) -> dict[str, str]:
        return {
            "PATH": machine.SYSTEM_PATH,
            "LANG": "C.UTF-8",
            "HOME": str(self.work),
            "CAPSCHED_SOCKET": str(self.socket),
            "ASAN_OPTIONS": f"log_path={self._reports}/report",
            "UBSAN_OPTIONS": f"log_path={self._reports}/report:print_stacktrace=1",
            MARK: str(self.directory),
            **(changes or {}),
        }

    def popen(self, *arguments: object, user: Optional[User] = None,
              env: Optional[dict[str, str]] = None, program: Optional[Path] = None,
              **options: Any) -> subprocess.Popen:
        """Starts capsched. `env` adds to the environment; `options` are subprocess.Popen's."""
        defaults: dict[str, Any] = {"cwd": self.work, "stdin": subprocess.DEVNULL, "text": True,
                                    "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [word if isinstance(word, bytes) else os.fsencode(str(word))
                   for word in (program or self.programs.capsched, *arguments)]
        child = subprocess.Popen(
            command, env=self.environment(env),
            **{**defaults, **machine.popen_identity(user or self.user), **options})
        self._children = [other for other in self._children if other.returncode is None] + [child]
        return child

    def cli(self, *arguments: object, check: bool = True, input: Any = None,
            timeout: float = DEFAULT_TIMEOUT, **options: Any) -> subprocess.CompletedProcess:
        """Runs capsched to its end. With `check`, it must exit 0."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        child = self.popen(*arguments, **options)
        stdout, stderr = child.communicate(input, scaled(timeout))
        assert not check or child.returncode == 0, \
            f"{options.get('program', 'capsched')} {arguments} exited " \
            f"{child.returncode}:\n{stdout}{stderr}"
        return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)

    def slurm_path(self) -> dict[str, str]:
        """For `env`: Slurm's commands and capsched are on this PATH."""
        return {"PATH": f"{self.programs.slurm}:{machine.SYSTEM_PATH}"}

    def slurm(self, command: str, *arguments: object, env: Optional[dict[str, str]] = None,
              **options: Any) -> subprocess.CompletedProcess:
        """As cli(), for one of Slurm's commands."""
        return self.cli(*arguments, program=self.programs.slurm / command,
                        env={**self.slurm_path(), **(env or {})}, **options)

    def json(self, verb: str, *arguments: object, **options: Any) -> Any:
        return json.loads(self.cli(verb, "--json", *arguments, **options).stdout)

    def submit(self, *arguments: object, **options: Any) -> int:
        return int(self.cli("submit", *arguments, **options).stdout)

    def connect(self, user: Optional[User] = None) -> Varlink:
        return Varlink(self.socket, user or self.user)

    def call(self, method: str, /, **parameters: Any) -> dict[str, Any]:
        with self.connect() as connection:
            return connection.call(method, **parameters)

    def submit_raw(self, *command: str, **parameters: Any) -> int:
        """Submits over the socket, with Submit's own parameters."""
        defaults = {"directory": str(self.work),
                    "environment": [f"{name}={text}" for name, text in self.environment().items()]}
        return self.call("Submit", command=command, **{**defaults, **parameters})["id"]

    def job(self, job: int) -> dict[str, Any]:
        return self.call("GetJob", id=job)["job"]

    def task(self, job: int, index: Optional[int] = None) -> dict[str, Any]:
        """The task with that index, or the first."""
        return self.call("GetJob", id=job, first_task=index, max_tasks=1)["job"]["tasks"][0]

    def wait_state(self, job: int, *states: str,
                   timeout: float = DEFAULT_TIMEOUT) -> dict[str, Any]:
        """Returns the job once it is in one of these states."""
        def reached() -> Optional[dict[str, Any]]:
            record = self.job(job)
            return record if record["state"] in states else None

        return wait_until(reached, f"job {job} to be {' or '.join(states)}", timeout)

    def wait_running(self, job: int, index: Optional[int] = None,
                     timeout: float = DEFAULT_TIMEOUT) -> dict[str, Any]:
        """Returns the task's attempt once it has a process."""
        def live_attempt() -> Optional[dict[str, Any]]:
            attempts = self.task(job, index)["attempts"]
            return next((each for each in attempts if each["pid"] and not each["ended"]), None)

        return wait_until(live_attempt, f"job {job} to have a process", timeout)

    def wait_ended(self, job: int, index: Optional[int] = None,
                   timeout: float = DEFAULT_TIMEOUT) -> Optional[dict[str, Any]]:
        """Waits for the job, or that task, to end. Returns the task's last attempt, if any."""
        with self.connect() as connection:
            connection.socket.settimeout(scaled(timeout))
            connection.call("Wait", id=job, task=index)
        attempts = self.task(job, index)["attempts"]
        return attempts[-1] if attempts else None

    def output(self, job: int, index: Optional[int] = None) -> str:
        """What the task has written so far."""
        path = Path(self.task(job, index)["output"])
        return path.read_text() if path.exists() else ""

    def enforcement(self, ability: str) -> str:
        """kernel, agent or nothing."""
        abilities = self.call("GetAbilities")["abilities"]
        return {each["name"]: each["enforced_by"] for each in abilities}[ability]

    def require(self, *abilities: str, by: str = "kernel") -> None:
        """Skips the test otherwise. Mark such a test `guest`, so that it does run somewhere."""
        for ability in abilities:
            actual = self.enforcement(ability)
            if actual != by:
                pytest.skip(f"needs {ability} enforced by the {by}; here it is by: {actual}")

    def answers(self) -> bool:
        try:
            return bool(self.call("GetAbilities"))
        except OSError:
            return False

    def cancel_all(self) -> None:
        def none_left() -> bool:
            with self.connect() as connection:
                jobs = connection.call("ListJobs")["jobs"]
                # Newest first: cancelling what runs would start what waits.
                for job in reversed(jobs):
                    connection.send("Cancel", {"id": job["id"], "now": True})
                for _ in jobs:
                    connection.receive()
            return not jobs

        wait_until(none_left, "all jobs to end after a cancel")

    def processes(self) -> set[int]:
        """All the live processes that came from this test."""
        mark = f"{MARK}={self.directory}".encode()
        marked = {pid for pid in machine.all_pids()
                  if mark in machine.read_proc(pid, "environ").split(b"\0")}
        return set(filter(machine.is_alive, machine.with_descendants(marked)))

    def log(self) -> str:
        return ""

    def wait_logged(self, words: str) -> None:
        """The agent writes its log on a thread of its own, so an answer may come first."""
        wait_until(lambda: words in self.log(), f"the log to say {words!r}")

    def shut_down(self) -> None:
        """Ends the jobs and the agent, where there is one."""

    def remove_cgroups(self) -> list[Path]:
        """Removes and returns those that should have gone by themselves."""
        return []

    def close(self) -> None:
        """Leaves nothing behind, and fails if the programs would have."""
        faults = []
        for child in self._children:
            child.kill()
            child.wait()
        try:
            self.shut_down()
            wait_until(lambda: not self.processes(), "the test's processes to end", 10)
        except (AssertionError, OSError, subprocess.SubprocessError) as error:
            faults.append(str(error))
        for pid in self.processes():
            faults.append(f"Process left behind: {machine.describe(pid)}")
            machine.kill(pid)
        faults += [f"Cgroup left behind: {path}" for path in self.remove_cgroups()]
        faults += [report.read_text() for report in self._reports.iterdir()]
        log = self.log()
        shutil.rmtree(self.directory)
        if faults:
            pytest.fail("\n".join([*faults, "The end of the agent's log:", log[-8000:]]), False)
