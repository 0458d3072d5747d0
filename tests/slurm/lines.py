"""Reads and runs the files in lines/. Each line is a command for bash:

    COMMAND                     what it prints and its exit status are compared
    COMMAND  # differs: KEY     the same, but they must differ, for the reason that KEY has
    NAME = COMMAND              it prints a job's id, which is $NAME from then on
    first COMMAND               it is only run
    until COMMAND               it is run until it succeeds

A line that starts with a space goes on from the one before. Commands can use functions.sh.
"""

import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from harness import User, scaled
from harness.machine import popen_identity

PATIENCE = 20
FORM = re.compile(r"(?:(first|until) |([A-Z]+) = )?(.*?)(?:  # differs: (\S+))?")


@dataclass(frozen=True)
class Line:
    command: str
    verb: Optional[str] = None
    name: Optional[str] = None
    difference: Optional[str] = None


def read(path: Path) -> list[Line]:
    lines = []
    for text in re.sub(r"\n +", " ", path.read_text()).splitlines():
        if text and not text.startswith("#"):
            form = FORM.fullmatch(text)
            assert form
            lines.append(Line(form[3], form[1], form[2], form[4]))
    return lines


class Shell:
    def __init__(self, directory: Path, user: Optional[User], environment: dict[str, str]) -> None:
        self.directory = directory
        self.user = user
        self.environment = environment
        self.ids: dict[str, str] = {}
        self.functions = Path(__file__).with_name("functions.sh").read_text()

    def once(self, command: str) -> dict[str, Any]:
        with subprocess.Popen(["bash", "-o", "pipefail", "-c", self.functions + command],
                              cwd=self.directory, env=self.environment | self.ids,
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE, text=True, errors="replace",
                              start_new_session=True, **popen_identity(self.user)) as child:
            try:
                stdout, stderr = child.communicate(timeout=scaled(PATIENCE))
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                stdout, stderr = "", "It did not end.\n"
        return {"stdout": stdout, "stderr": stderr, "status": child.returncode}

    def run(self, line: Line) -> dict[str, Any]:
        deadline = time.monotonic() + scaled(PATIENCE)
        result = self.once(line.command)
        while line.verb == "until" and result["status"] and time.monotonic() < deadline:
            time.sleep(scaled(0.1))
            result = self.once(line.command)
        if line.name:
            self.ids[line.name] = result["stdout"].strip()
        return {"command": line.command, "ids": dict(self.ids), **result}
