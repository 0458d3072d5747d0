"""A private agent for a demo, which leaves nothing behind."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator


class Failure(Exception):
    pass


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 20
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"Gave up waiting for {what}.")
        time.sleep(0.1)


def delegation() -> list[str]:
    """Where systemd runs, the command that has it hand a cgroup to the agent."""
    if not Path("/run/systemd/system").exists():
        return []
    command = ["systemd-run", "--system" if os.geteuid() == 0 else "--user", "--quiet", "--scope",
               "--property=Delegate=yes"]
    trial = subprocess.run([*command, "true"], capture_output=True)
    return command if trial.returncode == 0 else []


def has_processes(directory: Path) -> bool:
    """Whether anything that was started for this directory still runs, such as the keeper."""
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if bytes(directory) in environment.read_bytes():
                return True
    return False


class Demo:
    def __init__(self, programs: Path, directory: Path) -> None:
        self.programs = programs
        self.directory = directory
        self.log = directory / "agent.log"
        self.socket = directory / "socket"
        self.environment = {**os.environ, "CAPSCHED_SOCKET": str(self.socket)}

    def capsched(self, *arguments: str, check: bool = True) -> str:
        result = subprocess.run([self.programs / "capsched", *arguments], cwd=self.directory,
                                env=self.environment, capture_output=True, text=True)
        if check and result.returncode != 0:
            raise Failure(f"capsched {arguments[0]} failed: {result.stderr}")
        return result.stdout

    def report(self, *arguments: str) -> Any:
        return json.loads(self.capsched(*arguments, "--json"))

    def running(self, job: str) -> list[dict[str, Any]]:
        return [attempt for task in self.report("show", job)["tasks"]
                for attempt in task["attempts"] if attempt["pid"] and not attempt["ended"]]

    def end_jobs(self) -> None:
        jobs = [str(job["id"]) for job in self.report("jobs")]
        if jobs:
            self.capsched("cancel", "--now", *jobs)
            self.capsched("wait", *jobs, check=False)

    @contextlib.contextmanager
    def agent(self, configuration: str) -> Iterator[None]:
        config = self.directory / "capsched.conf"
        config.write_text(configuration)
        command = [*delegation(), str(self.programs / "capschedd"), f"--config={config}",
                   f"--state-dir={self.directory}/state", f"--socket={self.socket}"]
        with contextlib.ExitStack() as undo:
            log = undo.enter_context(self.log.open("w"))
            undo.callback(wait_until, lambda: not has_processes(self.directory),
                          "the keeper to end")
            # In a session of its own, so that Ctrl-C leaves it there to end the tasks.
            process = undo.enter_context(subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, start_new_session=True))
            undo.callback(process.terminate)
            wait_until(lambda: self.socket.exists() or process.poll() is not None, "the agent")
            if process.returncode is not None:
                raise Failure(f"The agent did not start:\n{self.log.read_text()}")
            undo.callback(self.end_jobs)
            yield


def run_demo(play: Callable[[Demo], None]) -> int:
    """The first argument is the folder that holds the programs. Returns an exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    programs = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
    try:
        with tempfile.TemporaryDirectory(prefix="capsched-demo-") as directory:
            play(Demo(programs, Path(directory)))
    except Failure as failure:
        print(f"demo: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
