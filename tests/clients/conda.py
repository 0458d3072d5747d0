"""Runs the files of programs/ with the Python that `fetch` has installed."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest

from harness import Client, scaled

PROGRAMS = Path(__file__).resolve().with_name("programs")
PREFIX = Path(os.environ.get("CAPSCHED_CLIENTS") or PROGRAMS.parents[2] / "build/clients").resolve()
required = pytest.mark.skipif(not (PREFIX / "complete").exists(),
                              reason="needs micromamba, and then make test-clients")


def start(client: Client, program: str, *arguments: object) -> subprocess.Popen:
    return client.popen(PROGRAMS / program, *arguments, program=PREFIX / "bin/python",
                        env=client.slurm_path())


def result(child: subprocess.Popen) -> Any:
    """The JSON that the program prints last."""
    stdout, stderr = child.communicate(timeout=scaled(120))
    assert child.returncode == 0, stdout + stderr
    return json.loads(stdout.splitlines()[-1])
