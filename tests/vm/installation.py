"""Installing the packages in the guest."""

import subprocess
from pathlib import Path

from harness import IN_GUEST, Service
from harness.machine import Programs

PROGRAMS = Programs.installed(Path("/usr"))


def run(*command: object) -> str:
    assert IN_GUEST, "These tests change the machine: use `make test-vm`"
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
    return result.stdout


def package(pattern: str) -> Path:
    (path,) = Path("/payload/packages").glob(pattern)
    return path


def install_deb() -> Service:
    run("dpkg", "--install", package("capsched_*.deb"))
    return Service(PROGRAMS)
