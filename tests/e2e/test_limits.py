"""Memory, vmem, time and process limits, and what is recorded of a task's use."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from harness import is_alive, wait_until
from tasks import (MIB, ON_EACH_BACK_END, hold_memory, python, run_to_end, shell, until_exists,
                   wait_for_lines)

CONFIG = "[node]\ncpus = 4\nmemory = 1G\nmonitor-interval = 100ms\n"


@pytest.fixture
def agent(start_agent):
    return start_agent(CONFIG)


def wait_for_samples(agent, count=2):
    """A polled limit takes two samples to end a task that is a little over it."""
    for _ in range(count):
        attempt, _ = run_to_end(agent, "--vmem", "1M", "sleep", "1000")
        assert attempt["reason"] == "over-vmem"


@ON_EACH_BACK_END
def test_address_space_counts_only_when_it_is_limited(agent, back_end):
    mapper = python("space = mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, 0)\n"
                    "held = b'x' * (50 << 20)\nprint('mapped', flush=True)\n"
                    "while not os.path.exists('go'): time.sleep(0.02)")
    unlimited = agent.submit("--mem", "256M", *mapper)
    wait_until(lambda: agent.output(unlimited))
    attempt, output = run_to_end(agent, "--mem", "256M", "--vmem", "1G", *mapper)
    assert attempt["reason"] == "over-vmem"
    assert attempt["peak_vmem"] >= 64 << 30
    assert all(part in attempt["message"] for part in ("mapped 64", "may map 1G", "--vmem 81G"))
    assert output.endswith(f"capsched: {attempt['message']}\n")

    (agent.work / "go").touch()
    assert agent.wait_ended(unlimited)["exit_code"] == 0


@ON_EACH_BACK_END
def test_vmem_is_that_of_all_the_processes_together(agent, back_end):
    each = shlex.join(python("space = mmap.mmap(-1, 400 << 20); time.sleep(1000)"))
    within = agent.submit("--vmem", "1G", *shell(f"{each} & {each} & wait"))
    attempt, _ = run_to_end(agent, "--vmem", "1G", *shell(f"{each} & {each} & {each} & wait"))
    assert attempt["reason"] == "over-vmem"
    assert agent.job(within)["state"] == "running"


def test_a_task_that_has_slept_is_measured_again_when_it_wakes(agent):
    os.mkfifo(agent.work / "fifo")
    job = agent.submit("--vmem", "1G", *python(
        "open('fifo').read(); space = mmap.mmap(-1, 1500 << 20); time.sleep(1000)"))
    with open(agent.work / "fifo", "w"):
        wait_for_samples(agent, 4)
    assert agent.wait_ended(job)["reason"] == "over-vmem"


@ON_EACH_BACK_END
@pytest.mark.parametrize("grower", ["True", "os.fork() == 0"], ids=["itself", "child"])
def test_a_task_that_keeps_running_is_seen_to_grow(agent, back_end, grower):
    job = agent.submit("--vmem", "1G", *python(
        "print('up', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.02)\n"
        f"if {grower}: space = mmap.mmap(-1, 1500 << 20)\ntime.sleep(1000)"))
    wait_until(lambda: agent.output(job))
    wait_for_samples(agent, 4)
    (agent.work / "go").touch()
    assert agent.wait_ended(job)["reason"] == "over-vmem"
    assert not [path for path in Path(f"/proc/{agent.pid}/fd").iterdir()
                if os.path.realpath(path).endswith(("statm", "cgroup.procs"))]


def test_a_task_that_has_not_reached_its_command_is_not_measured(agent):
    os.mkfifo(agent.work / "fifo")
    job = agent.submit("--vmem", "64M", "-o", "fifo", "echo", "through")
    agent.wait_running(job)
    wait_for_samples(agent)
    assert agent.job(job)["state"] == "running"
    assert (agent.work / "fifo").read_text() == "through\n"


def test_no_limit_is_an_rlimit(agent):
    _, output = run_to_end(agent, "--mem", "64M", "--vmem", "1G", *shell("ulimit -v; ulimit -m"))
    assert output == "unlimited\nunlimited\n"


@ON_EACH_BACK_END
def test_a_child_over_the_limit_ends_the_whole_task(agent, back_end):
    neighbour = agent.wait_running(agent.submit("--mem", "64M", "sleep", "1000"))
    child = shlex.join(hold_memory(150))
    job = agent.submit("--mem", "64M", "-e", "errors", *shell(f"{child}; sleep 1000; exit 0"))
    assert agent.cli("wait", job, check=False).returncode != 0
    attempt = agent.wait_ended(job)
    assert attempt["reason"] == "out-of-memory"
    assert attempt["peak_memory"] >= 63 * MIB
    assert all(part in attempt["message"] for part in ("limit of 64M", "peak", "--mem "))
    assert (agent.work / "errors").read_text().endswith(f"capsched: {attempt['message']}\n")
    assert "limit of 64M" in agent.cli("show", job).stdout
    assert "limit of 64M" in wait_until(lambda: "limit of" in agent.log() and agent.log())
    assert is_alive(neighbour["pid"])


@pytest.mark.needs("memory-limit")
def test_a_shell_that_outlives_its_child_does_not_hide_the_kill(agent):
    attempt, _ = run_to_end(agent, "--mem", "64M", *shell(f"{shlex.join(hold_memory(150))}; true"))
    assert attempt["reason"] == "out-of-memory"


@ON_EACH_BACK_END
def test_the_three_ways_to_137_are_told_apart(agent, back_end):
    commands = (hold_memory(150), shell("kill -9 $$"), shell("exit 137"))
    ends = [run_to_end(agent, "--mem", "64M", *command)[0] for command in commands]
    assert [(end["reason"], end["exit_code"], end["signal"]) for end in ends] == [
        ("out-of-memory", None, 9), ("signaled", None, 9), ("exited", 137, None)]


@pytest.mark.needs("memory-limit")
def test_a_parents_limit_is_not_blamed_on_the_task(start_agent, guest):
    agent = start_agent(CONFIG)
    job = agent.submit("--mem", "512M", *shell(
        f"grep -E '^0::|memory' /proc/self/cgroup | sort -r >groups; {until_exists('go')}; "
        f"exec {shlex.join(hold_memory(200))}"))
    path = Path(wait_for_lines(agent.work / "groups")[0].split(":")[2][1:]).parent
    limit = (Path("/sys/fs/cgroup") / path / "memory.max" if guest == "v2"
             else Path("/sys/fs/cgroup/memory") / path / "memory.limit_in_bytes")
    limit.write_text(str(48 * MIB))
    (agent.work / "go").touch()
    attempt = agent.wait_ended(job)
    assert attempt["reason"] == "out-of-memory"
    assert "not for passing its own limit of 512M" in attempt["message"]


@ON_EACH_BACK_END
def test_a_short_peak_is_recorded(agent, back_end):
    attempt, _ = run_to_end(agent, "--mem", "300M", *hold_memory(200, 0.05))
    assert attempt["exit_code"] == 0
    assert 200 * MIB <= attempt["peak_memory_without_cache"] <= attempt["peak_memory"] < 300 * MIB
    assert attempt["cpu_seconds"] > 0
    assert attempt["memory"] is None


@ON_EACH_BACK_END
def test_page_cache_causes_no_kill(agent, back_end):
    file = f"/var/tmp/{agent.directory.name}"
    reader = python(f"file = open('{file}', 'rb'); os.unlink('{file}')\n"
                    "pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\n"
                    "print(len(pages[::4096]), flush=True)\n"
                    "while not os.path.exists('go'): time.sleep(0.02)")
    job = agent.submit("--mem", "64M", *shell(
        f"dd if=/dev/zero of={file} bs=1M count=600 status=none && exec {shlex.join(reader)}"))
    assert wait_until(lambda: agent.output(job), timeout=60) == f"{600 * MIB // 4096}\n"
    wait_for_samples(agent)
    (agent.work / "go").touch()
    attempt = agent.wait_ended(job)
    assert (attempt["reason"], attempt["exit_code"]) == ("exited", 0)


@pytest.mark.needs("memory-limit")
def test_page_cache_is_reported_apart(agent):
    file = f"/var/tmp/{agent.directory.name}"
    attempt, _ = run_to_end(agent, "--mem", "64M", *shell(
        f"dd if=/dev/zero of={file} bs=1M count=32 status=none && rm {file}"))
    assert attempt["peak_memory"] - attempt["peak_memory_without_cache"] >= 16 * MIB


@ON_EACH_BACK_END
def test_a_page_that_forks_share_counts_once(agent, back_end):
    job = agent.submit("--mem", "96M", *python(
        "held = b'x' * (50 << 20)\nos.fork(); os.fork()\nos.write(1, b'up\\n'); time.sleep(1000)"))
    wait_until(lambda: agent.output(job).count("up") == 4)
    wait_for_samples(agent, 3)
    assert agent.job(job)["state"] == "running"


@pytest.mark.guest
def test_a_smaller_node_kills_no_running_task(agent):
    job = agent.submit("--mem", "200M", *python(
        "held = b'x' * (120 << 20); print('held', flush=True); time.sleep(1000)"))
    wait_until(lambda: agent.output(job))
    agent.reload(CONFIG.replace("1G", "64M"))
    agent.restart()
    assert is_alive(agent.wait_running(job)["pid"])
    agent.cli("cancel", "--now", job)
    assert agent.wait_ended(job)["reason"] == "cancelled"


@ON_EACH_BACK_END
def test_the_time_limit_warns_and_then_kills(start_agent, back_end):
    agent = start_agent("[queue default]\ngrace = 500ms\n")
    # The signal is ignored from the first, however slowly the shell starts.
    job = agent.submit("--time", "1s", "--warn-signal", "WINCH", *shell(
        "trap 'echo warned' WINCH; echo ready; while :; do sleep 0.05; done"))
    attempt = agent.wait_ended(job)
    assert (attempt["reason"], attempt["signal"]) == ("timeout", signal.SIGKILL)
    assert attempt["ended"] - attempt["started"] >= 1.49
    assert agent.output(job) == f"ready\nwarned\ncapsched: {attempt['message']}\n"
    assert "limit of 1s" in attempt["message"]


def test_a_task_that_exits_0_at_its_time_limit_has_still_timed_out(agent):
    attempt, _ = run_to_end(agent, "--time", "1s", *shell("trap 'exit 0' TERM; sleep 1000 & wait"))
    assert (attempt["reason"], attempt["exit_code"]) == ("timeout", 0)


def test_the_time_limit_and_its_note_outlive_the_agent(agent):
    job = agent.submit("--time", "1s", "sleep", "1000")
    agent.wait_running(job)
    agent.kill()
    agent.start()
    assert agent.wait_ended(job)["reason"] == "timeout"
    assert agent.output(job).count("Out of time") == 1


def test_a_note_that_cannot_be_written_holds_nothing_up(agent):
    os.mkfifo(agent.work / "fifo")
    job = agent.submit("--time", "200ms", "-o", "fifo", "true")
    assert agent.wait_ended(job)["reason"] == "timeout"


def test_the_note_is_written_with_the_owners_rights(agent, alice):
    protected = agent.directory / "protected"
    protected.write_text("root's\n")
    (agent.work / "own").mkdir(mode=0o777)
    os.chown(agent.work / "own", alice.uid, alice.gid)
    job = agent.submit("--vmem", "64M", "-o", "own/out", *shell(
        f"ln -sf {protected} own/out; exec "
        + shlex.join(python("space = mmap.mmap(-1, 1 << 30); time.sleep(1000)"))), user=alice)
    assert agent.wait_ended(job)["reason"] == "over-vmem"
    assert (agent.work / "own/out").is_symlink()
    assert protected.read_text() == "root's\n"


@pytest.mark.needs("process-limit")
def test_a_task_cannot_have_more_processes_than_the_limit(start_agent):
    agent = start_agent("[scheduler]\nmax-task-processes = 20\n")
    job = agent.submit(*python(
        "for count in range(1, 50):\n"
        "    try: os.fork() or time.sleep(1000)\n"
        "    except BlockingIOError: break\n"
        "print(count, flush=True); time.sleep(1000)"))
    assert wait_until(lambda: agent.output(job)) == "20\n"
    assert run_to_end(agent, *shell("true | true"))[0]["exit_code"] == 0


@pytest.mark.needs("memory-limit")
def test_files_left_in_tmpfs_stay_booked_until_they_go(agent):
    def leftover():
        return agent.call("ListQueues")["queues"][0]["leftover_memory"]

    file = Path("/dev/shm") / agent.directory.name
    try:
        run_to_end(agent, "--mem", "128M", "dd", "if=/dev/zero", f"of={file}", "bs=1M", "count=40")
        assert 39 * MIB <= leftover() <= 41 * MIB
        agent.kill()
        agent.start()
        assert 39 * MIB <= leftover() <= 41 * MIB
        whole_node = agent.submit("--mem", "1G", "true")
        assert "as in /dev/shm" in agent.cli("why", whole_node).stdout
        agent.cli("hold", whole_node)
        assert run_to_end(agent, "--mem", "100M", *hold_memory(60, 0))[0]["exit_code"] == 0
        agent.cli("release", whole_node)
        assert agent.job(whole_node)["state"] == "waiting"
    finally:
        file.unlink()
    assert agent.wait_ended(whole_node)["exit_code"] == 0
    assert leftover() == 0


@pytest.mark.needs("memory-limit")
def test_swap_is_no_way_round_the_limit(agent, guest):
    swap = Path("/var/tmp/swap")
    subprocess.run(f"umask 077; fallocate -l 256M {swap} && mkswap -q {swap} && swapon {swap}",
                   shell=True, check=True)
    try:
        attempt, _ = run_to_end(agent, "--mem", "32M", *hold_memory(64, 0))
    finally:
        subprocess.run(["swapoff", swap], check=True)
        swap.unlink()
    assert attempt["reason"] == "out-of-memory"
