"""A private agent."""

import math
import os
import signal
import subprocess
from pathlib import Path
from typing import Optional

from . import cgroups, machine
from .client import Client, with_node
from .machine import Programs, User
from .waiting import DEFAULT_TIMEOUT, scaled, wait_until


class Agent(Client):
    """`env` adds to the environment of the agent, and so of the keeper that it starts."""

    def __init__(self, programs: Programs, config: str = "", user: Optional[User] = None,
                 env: Optional[dict[str, str]] = None) -> None:
        super().__init__(programs, user)
        self.env = env or {}
        self.config_file = self.directory / "capsched.conf"
        # The agent names its cgroups after this, so no other agent's may have the name.
        self.state = self.directory / self.directory.name.replace("capsched-test", "state")
        self.log_file = self.directory / "agent.log"
        self.process: Optional[subprocess.Popen] = None
        self._config = config
        self._has_answered = False
        self.write_config(config)
        if cgroups.DELEGATED and not user:
            self.write_drop_in("00-tests", f"[node]\ncgroup-root = {cgroups.DELEGATED}\n")

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    @property
    def command(self) -> list[str]:
        return [str(self.programs.capschedd), "--config", str(self.config_file),
                "--state-dir", str(self.state), "--socket", str(self.socket)]

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def write_config(self, config: str) -> None:
        self.config_file.write_text(with_node(config))
        self.config_file.chmod(0o644)

    def write_drop_in(self, name: str, config: str) -> None:
        drop_ins = self.directory / "capsched.conf.d"
        drop_ins.mkdir(exist_ok=True)
        (drop_ins / f"{name}.conf").write_text(config)

    def reload(self, config: str, check: bool = True) -> subprocess.CompletedProcess:
        self.write_config(config)
        return self.cli("reload", check=check)

    def launch(self, env: Optional[dict[str, str]] = None) -> subprocess.Popen:
        """Starts the agent without waiting for it. `env` is for this start alone."""
        assert not self.is_running()
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                env=self.environment({**self.env, **(env or {})}), start_new_session=True,
                **machine.popen_identity(self.user))
        return self.process

    def start(self, env: Optional[dict[str, str]] = None) -> None:
        process = self.launch(env)
        wait_until(lambda: process.poll() is not None or self.answers(), "the agent to answer")
        assert process.poll() is None, f"The agent exited {process.returncode}:\n{self.log()}"
        self._has_answered = True

    def wait_exit(self) -> int:
        """The exit status of an agent that is expected to end by itself."""
        assert self.process
        status = self.process.wait(scaled(DEFAULT_TIMEOUT))
        self.process = None
        return status

    def stop(self) -> None:
        os.kill(self.pid, signal.SIGTERM)
        status = self.wait_exit()
        assert status == 0, f"The agent exited {status} on TERM"

    def kill(self) -> None:
        machine.kill(self.pid)
        self.wait_exit()

    def restart(self) -> None:
        self.stop()
        self.start()

    def pause(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        wait_until(lambda: machine.is_stopped(self.pid), "the agent to stop")

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def revive(self) -> None:
        """Starts it as it first was, whatever the test has done to its settings."""
        self.env = {}
        self.write_config(self._config)
        self.start()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def keeper_pids(self) -> list[int]:
        """The keeper's first process, its working one, then tasks that have yet to execute."""
        def is_keeper(pid: Optional[int]) -> bool:
            return pid is not None and machine.read_proc(pid, "comm").startswith(b"capsched-keep")

        # Process IDs wrap around, so a child's may be the lower one.
        def depth(pid: Optional[int]) -> int:
            return 1 + depth(machine.parent_of(pid)) if pid and is_keeper(pid) else 0

        return sorted(filter(is_keeper, self.processes()), key=lambda pid: depth(pid) or math.inf)

    def shut_down(self) -> None:
        crash = self.process.poll() if self.process else None
        if not self.is_running() and self.processes():
            self.revive()
        if self.is_running():
            self.resume()
            self.cancel_all()
            self.stop()
        assert crash is None or not self._has_answered, \
            f"The agent exited {crash} during the test; call wait_exit() if that is expected"

    def remove_cgroups(self) -> list[Path]:
        left = cgroups.subtrees_named_after(self.state)
        for directory in left:
            cgroups.remove_tree(directory)
        return left
