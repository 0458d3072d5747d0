"""Commands for tasks that misbehave, and the back ends to try them on."""

from pathlib import Path

import pytest

from harness import Client, wait_until

MIB = 1 << 20

# The best that the machine gives, in the guests too; and no cgroups at all.
ON_EACH_BACK_END = pytest.mark.parametrize("back_end", [
    pytest.param("cgroups", marks=pytest.mark.guest),
    pytest.param("fallback", marks=pytest.mark.fallback),
])


def python(code: str) -> tuple[str, ...]:
    return ("/usr/bin/python3", "-ISc", f"import mmap, os, signal, time\n{code}")


def shell(code: str) -> tuple[str, ...]:
    return ("sh", "-c", code)


def hold_memory(mebibytes: int, seconds: float = 1000) -> tuple[str, ...]:
    return python(f"held = b'x' * ({mebibytes} << 20); time.sleep({seconds})")


def until_exists(name: str) -> str:
    """Shell code that waits for the test to make a file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


def wait_for_lines(path: Path, count: int = 1) -> list[str]:
    def lines() -> list[str]:
        text = path.read_text() if path.exists() else ""
        return text.splitlines() if text.count("\n") >= count else []

    return wait_until(lines, f"{count} lines in {path.name}")


def run_to_end(client: Client, *arguments: object, **options: object) -> tuple[dict, str]:
    """The job's last attempt, and its output."""
    job = client.submit(*arguments, **options)
    attempt = client.wait_ended(job)
    assert attempt
    return attempt, client.output(job)
