"""The installed service, which tests use only in the guest."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from .client import Client
from .machine import Programs
from .waiting import DEFAULT_TIMEOUT, scaled

UNITS = ("capsched.service", "capsched-tasks.service")


def systemctl(*arguments: str, check: bool = True) -> subprocess.CompletedProcess:
    result = subprocess.run(["systemctl", *arguments], capture_output=True, text=True,
                            timeout=scaled(DEFAULT_TIMEOUT))
    assert not check or result.returncode == 0, f"systemctl {arguments}: {result.stderr}"
    return result


def journalctl(*arguments: str) -> str:
    return subprocess.run(["journalctl", "--quiet", "--all", *arguments], capture_output=True,
                          text=True, errors="replace").stdout


class Service(Client):
    config_file = Path("/etc/capsched.conf")
    state = Path("/var/lib/capsched")

    def __init__(self, programs: Programs) -> None:
        super().__init__(programs)
        self.socket = Path("/run/capsched/capsched.sock")
        self._shipped = self.config_file.read_text()
        # Job numbers start again with each test, so each reads only its own part of the journal.
        self._cursor = json.loads(journalctl("--lines=1", "--output=json"))["__CURSOR"]

    def start_afresh(self) -> None:
        systemctl("stop", *UNITS)
        shutil.rmtree(self.state, ignore_errors=True)
        systemctl("reset-failed")
        systemctl("start", "capsched.service")

    def reload(self, config: str, check: bool = True) -> subprocess.CompletedProcess:
        self.config_file.write_text(config)
        return systemctl("reload", "capsched.service", check=check)

    def restart(self) -> None:
        systemctl("restart", "capsched.service")

    def unit_property(self, name: str, unit: str = "capsched.service") -> str:
        return systemctl("show", "--value", f"--property={name}", unit).stdout.strip()

    @property
    def pid(self) -> int:
        return int(self.unit_property("MainPID"))

    def journal(self, *matches: str) -> list[dict[str, Any]]:
        lines = journalctl(f"--cursor={self._cursor}", "--output=json", *matches)
        return [json.loads(line) for line in lines.splitlines()]

    def log(self) -> str:
        return journalctl(f"--cursor={self._cursor}", "--unit=capsched*")

    def shut_down(self) -> None:
        self.config_file.write_text(self._shipped)
        try:
            if self.answers():
                self.cancel_all()
        finally:
            systemctl("stop", *UNITS)
