"""The harness's own checks can fail."""

import subprocess

import pytest

from harness import Client, is_alive, wait_until, waiting


def test_a_wait_fails_at_its_deadline():
    with pytest.raises(AssertionError, match="in vain for the impossible"):
        wait_until(lambda: False, "the impossible", timeout=0.01)


def test_a_leftover_process_fails_the_test_and_is_ended(programs, monkeypatch):
    monkeypatch.setattr(waiting, "TIME_SCALE", 0.01)
    client = Client(programs)
    with subprocess.Popen(["sleep", "1000"], env=client.environment()) as leftover:
        wait_until(client.processes)
        with pytest.raises(pytest.fail.Exception, match="Process left behind: .* sleep 1000"):
            client.close()
        monkeypatch.undo()
        wait_until(lambda: not is_alive(leftover.pid))


def test_a_sanitizer_report_fails_the_test(programs):
    client = Client(programs)
    with open(client.environment()["ASAN_OPTIONS"].removeprefix("log_path=") + ".1", "w") as report:
        report.write("a leak")
    with pytest.raises(pytest.fail.Exception, match="a leak"):
        client.close()
    assert not client.directory.exists()
