"""Who gives way when the machine runs out of memory. These use a real sshd and logind."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from harness import cgroups, is_alive, systemctl, wait_until
from logins import logged_in, output_of
from tasks import MIB, python, shell, wait_for_lines

pytestmark = pytest.mark.needs("memory-guarantee")

GUARANTEED, BORROWED = -997, 1000
SLICE = cgroups.TOP / "capsched.slice"
QUEUES = """
[queue research]
capacity = 90%
default-for = @research

[queue default]
"""
# With no reserve the agent evicts nothing for pressure, and every kill is the kernel's.
SMALL_NODE = "[node]\ncpus = 20\nmemory = 1G\nreserved-memory = 0\n"
TAKE = """
def take(mebibytes):
    return mmap.mmap(-1, mebibytes << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
"""


def holders(count, mebibytes):
    """Processes that take their memory in turn. Each one's pid is printed once it has or is dead."""
    return python(f"""{TAKE}
for _ in range({count}):
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        held = take({mebibytes})
        os.close(writer)
        signal.pause()
    os.close(writer)
    os.read(reader, 1)
    print(pid, flush=True)
""")


def score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def scores(attempt):
    return {score(pid) for pid in Path(attempt["cgroup"], "cgroup.procs").read_text().split()}


def available():
    return int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024


def killed_by_kernel():
    return [int(pid) for pid in re.findall(r"Killed process (\d+)", output_of("dmesg"))]


@pytest.fixture
def log_in(service, afterwards):
    """Gives a login's shell, as a function that runs a command and returns the pids it prints."""
    def log_in(user):
        directory = service.work / user.name
        directory.mkdir()
        directory.chmod(0o777)
        os.mkfifo(directory / "commands")
        afterwards.enter_context(
            logged_in(user, directory, f"cd {directory} && sh <commands >pids 2>errors"))
        commands = afterwards.enter_context((directory / "commands").open("w"))
        seen = []

        def run(command, count):
            print(command, file=commands, flush=True)
            pids = wait_for_lines(directory / "pids", len(seen) + count)[len(seen):]
            seen.extend(pids)
            return list(map(int, pids))

        return run

    return log_in


@pytest.fixture
def ballast(tmp_path, afterwards):
    """Fills the machine with memory that is nobody's, until so much is left, and frees it again."""
    output_of("mount", "-t", "tmpfs", "-o", "size=200%", "ballast", tmp_path)
    afterwards.callback(output_of, "umount", tmp_path)

    @contextlib.contextmanager
    def leaving(mebibytes):
        with (tmp_path / "ballast").open("w") as file:
            os.unlink(file.name)
            os.posix_fallocate(file.fileno(), 0, available() - mebibytes * MIB)
            yield

    return leaving


def test_a_guaranteed_job_outlives_a_login_but_not_its_own_limit(service, alice, bob, log_in,
                                                                 record_property):
    service.reload(QUEUES)
    job = service.submit("--mem", "1843M", *python(f"""{TAKE}
signal.signal(signal.SIGUSR1, lambda *_: take(400))
held = take(1638)
print(flush=True)
signal.pause()
"""), user=alice)
    run = log_in(bob)
    wait_until(lambda: service.output(job), "the job to take its memory")
    n_fitting = available() // (400 * MIB)
    earlier = len(killed_by_kernel())
    pids = run(shlex.join(holders(4, 400)), 4)

    killed = killed_by_kernel()[earlier:]
    record_property("killed_of_login", len(killed))
    assert set(killed) <= set(pids) and 1 <= len(killed) <= 4 - n_fitting
    for pid in set(pids) - set(killed):
        os.kill(pid, signal.SIGKILL)
    os.kill(service.wait_running(job)["pid"], signal.SIGUSR1)
    attempt = service.wait_ended(job)
    assert attempt["reason"] == "out-of-memory" and "needed more than" in attempt["message"]


def test_borrowed_tasks_go_first_and_then_whoever_is_furthest_over(service, alice, bob, log_in,
                                                                   ballast, record_property):
    service.reload(SMALL_NODE + QUEUES)
    job = service.submit("--mem", "128M", "sleep", "1000", user=bob)
    borrowed = service.wait_running(job)["pid"]
    guaranteed = service.wait_running(service.submit("--mem", "16M", "sleep", "1000", user=alice))
    [large] = log_in(alice)(shlex.join(holders(1, 200)), 1)
    run = log_in(bob)
    [login_shell] = run("echo $$", 1)
    small = run(shlex.join(holders(20, 20)), 20)
    earlier = len(killed_by_kernel())

    with ballast(200):
        wait_until(lambda: min(map(score, small)) > 0, "the scores to be raised")
        assert (score(large), score(login_shell)) == (0, 0)
        systemctl("stop", "capsched.service")
        assert set(map(score, small)) == {0}
    assert killed_by_kernel()[earlier:] == []

    systemctl("start", "capsched.service")
    # What leaves a guaranteed task loses its score, which also shows that the logins are known.
    leaver = service.wait_running(service.submit("--mem", "16M", "sleep", "1000", user=alice))["pid"]
    wait_until(lambda: score(leaver) == GUARANTEED, "the task's score")
    session = Path(f"/proc/{large}/cgroup").read_text().strip().removeprefix("0::/")
    (cgroups.TOP / session / "cgroup.procs").write_text(str(leaver))
    wait_until(lambda: score(leaver) == 0, "the score to go")

    with ballast(-150):
        pass
    first, *others = killed_by_kernel()[earlier:]
    others = set(others) - {borrowed}  # the kernel names it again when it ends the whole task
    record_property("killed_of_login", len(others))
    assert first == borrowed
    assert set() < others < set(small)
    assert is_alive(guaranteed["pid"])
    attempt = wait_until(lambda: (a := service.task(job)["attempts"][0]).get("reason") and a)
    assert attempt["reason"] == "node-pressure" and "ran out of memory" in attempt["message"]
    assert service.job(job)["state"] in ("waiting", "running")
    os.kill(leaver, signal.SIGKILL)


def test_scores_follow_a_tasks_class_and_the_configuration(service, bob):
    service.reload(SMALL_NODE + QUEUES)
    tree = shell("cat /proc/self/oom_score_adj; sleep 1000 & sleep 1000 & wait")
    first, second = (service.submit("--mem", "64M", *tree, user=bob) for _ in range(2))
    assert [int(wait_until(lambda: service.output(job))) for job in (first, second)] == \
        [GUARANTEED, BORROWED]
    attempt = service.wait_running(second)
    service.restart()
    service.cli("cancel", first)
    wait_until(lambda: scores(attempt) == {GUARANTEED}, "the promotion")
    service.reload(SMALL_NODE + QUEUES.replace("90%", "99%"))
    wait_until(lambda: scores(attempt) == {BORROWED}, "the demotion")
    service.reload(SMALL_NODE + "outside-use = no\n" + QUEUES)
    wait_until(lambda: scores(attempt) == {0}, "the scores to go")


def test_a_guaranteed_task_keeps_its_page_cache_unless_the_admin_says(service, alice, ballast,
                                                                      afterwards, record_property):
    service.reload(SMALL_NODE + QUEUES)
    job = service.submit("--mem", "150M", *shell(
        "truncate -s 100M data && dd if=data of=/dev/null bs=1M status=none; echo; sleep 1000"),
        user=alice)
    stat = Path(service.wait_running(job)["cgroup"], "memory.stat")

    def protected():
        return [int((unit / "memory.low").read_text()) // MIB
                for unit in (SLICE, SLICE / "capsched-tasks.service")]

    def kept_after_streaming():
        with ballast(300):
            subprocess.run(shell("truncate -s 600M stream && dd if=stream of=/dev/null bs=1M "
                                 "status=none && rm stream"), cwd=service.work, check=True)
        return int(re.search(r"^file (\d+)", stat.read_text(), re.M)[1]) // MIB

    wait_until(lambda: service.output(job) and min(protected()) >= 150,
               "the protection")
    assert protected()[1] < 250
    kept = kept_after_streaming()
    record_property("kept_mib", kept)
    assert kept >= 95

    afterwards.callback(systemctl, "revert", "capsched.slice")
    systemctl("set-property", "capsched.slice", "MemoryLow=1M")
    service.submit("--mem", "300M", "sleep", "1000", user=alice)
    wait_until(lambda: protected()[1] >= 450, "the protection to follow the bookings")
    assert protected()[0] == 1
    kept = kept_after_streaming()
    record_property("kept_unprotected_mib", kept)
    assert kept < 60
    systemctl("stop", "capsched.service")
    assert protected() == [1, 0]
