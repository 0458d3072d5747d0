"""The processes that are still there when a task's first process exits."""

import gzip
import os
import shlex
import signal
import struct
import time
from pathlib import Path

import pytest

from harness import is_alive, wait_until
from tasks import ON_EACH_BACK_END, python, run_to_end, shell, wait_for_lines

# Each works until the test makes the file `go`.
WORK = {
    "spinning": "until [ -e go ]; do :; done",
    "forking": "until [ -e go ]; do /bin/true; done",
    "in a thread": shlex.join(python(
        "import threading\n"
        "def spin():\n    while not os.path.exists('go'): pass\n"
        "threading.Thread(target=spin).start()")),
    "writing slowly": shlex.join(python(
        "null = os.open(os.devnull, os.O_WRONLY)\n"
        "while not os.path.exists('go'): os.write(null, bytes(8192)); time.sleep(0.05)")),
}


def leave(agent, work, *options):
    """Returns the job and the shell that does the work, once the first process has gone."""
    job = agent.submit(*options, *shell(f"sh -c {shlex.quote(work + '; echo finished')} &"
                                        "echo $$ $! >pids"))
    first, worker = map(int, wait_for_lines(agent.work / "pids")[0].split())
    wait_until(lambda: not is_alive(first), "the first process to exit")
    return job, worker


def outlast_an_idle_task(agent):
    """Takes as long as the agent needs to find processes idle."""
    assert run_to_end(agent, *shell("sleep 1000 &"))[0]["reason"] == "exited"


def finish(agent, job):
    (agent.work / "go").touch()
    attempt = agent.wait_ended(job)
    assert (attempt["reason"], attempt["exit_code"]) == ("exited", 0)
    assert agent.output(job).endswith("finished\n")


@ON_EACH_BACK_END
def test_a_process_substitution_finishes_its_file(agent, back_end):
    job = agent.submit("-a", "1-3", "bash", "-c",
                       "seq 200000 | tee >(gzip -9 > $CAPSCHED_TASK_INDEX.gz) | wc -l")
    agent.cli("wait", job)
    for index in (1, 2, 3):
        assert gzip.decompress((agent.work / f"{index}.gz").read_bytes()).endswith(b"\n200000\n")


@pytest.mark.parametrize("n_lines, reader", [
    (2, "while read n; do sleep 1.2; echo $n; done"),
    (30, shlex.join(python("import sys\nfor n in sys.stdin: time.sleep(0.08); print(int(n))"))),
], ids=["from the pipe", "from its buffer"])
def test_a_slow_reader_finishes_the_output(agent, n_lines, reader):
    _, output = run_to_end(agent, "bash", "-c", f"seq {n_lines} > >({reader})")
    assert output.split() == [str(n + 1) for n in range(n_lines)]


def test_a_monitor_that_came_through_a_pipe_is_idle(agent):
    attempt, _ = run_to_end(agent, *shell(
        "echo 'touch up; while :; do sleep 1; done' | sh & until [ -e up ]; do sleep 0.05; done;"
        "sleep 0.2"))
    assert (attempt["reason"], attempt["exit_code"]) == ("exited", 0)


@pytest.mark.parametrize("kind", WORK)
def test_work_is_waited_for(agent, kind):
    job, _ = leave(agent, WORK[kind])
    outlast_an_idle_task(agent)
    finish(agent, job)


def test_work_that_gets_no_cpu_is_waited_for(agent):
    cpu = min(os.sched_getaffinity(0))
    job, worker = leave(agent, f"exec taskset -c {cpu} chrt --idle 0 sh -c " +
                        shlex.quote(WORK["spinning"] + "; echo finished"))
    hog = agent.submit("taskset", "-c", cpu, *shell(WORK["spinning"]))
    outlast_an_idle_task(agent)
    assert is_alive(worker)
    finish(agent, job)
    agent.wait_ended(hog)


@ON_EACH_BACK_END
def test_idle_processes_are_ended_and_the_task_succeeds(agent, back_end):
    job = agent.submit(*shell("(while :; do date >>dates; sleep 1; done) & echo $! >idle;"
                              "setsid sleep 1000 & echo $! >>idle"))
    attempt = agent.wait_ended(job)
    assert (attempt["reason"], attempt["exit_code"]) == ("exited", 0)
    assert not any(is_alive(int(pid)) for pid in wait_for_lines(agent.work / "idle", 2))


def test_idle_processes_do_not_make_a_task_overrun_its_time(agent):
    attempt, _ = run_to_end(agent, "--time", "900ms", *shell("sleep 1000 &"))
    assert (attempt["reason"], attempt["exit_code"]) == ("exited", 0)


@ON_EACH_BACK_END
def test_the_wait_outlasts_the_agent_and_can_be_suspended(agent, back_end):
    job, worker = leave(agent, WORK["spinning"])
    agent.kill()
    agent.start()
    agent.cli("suspend", job)
    outlast_an_idle_task(agent)
    ticks = Path(f"/proc/{worker}/stat").read_text().split()[13:15]
    run_to_end(agent, "true")
    assert Path(f"/proc/{worker}/stat").read_text().split()[13:15] == ticks
    agent.cli("resume", job)
    finish(agent, job)


@pytest.mark.parametrize("is_suspended", [False, True])
def test_a_cancel_ends_the_wait(agent, is_suspended):
    job, worker = leave(agent, WORK["spinning"])
    if is_suspended:
        agent.cli("suspend", job)
        outlast_an_idle_task(agent)
    agent.cli("cancel", job)
    assert agent.wait_ended(job)["reason"] == "cancelled"
    assert not is_alive(worker)


def test_work_that_is_killed_with_the_keeper_is_lost(agent):
    job, worker = leave(agent, WORK["spinning"])
    run_to_end(agent, "true")
    agent.pause()
    keeper = agent.keeper_pids()
    for pid in (*keeper, worker):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in keeper))
    agent.resume()
    assert wait_until(lambda: agent.task(job)["attempts"][0]["reason"]) == "node-lost"


def test_a_reclaim_ends_the_wait(start_agent):
    agent = start_agent("[queue owner]\ncapacity = 100%\nreclaim-within = 0\n[queue default]\n"
                        "capacity = 0%\n")
    job, _ = leave(agent, WORK["spinning"], "-q", "default")
    run_to_end(agent, "-q", "owner", "-c", "4", "true")
    assert agent.task(job)["attempts"][0]["reason"] == "reclaimed"


@ON_EACH_BACK_END
def test_the_memory_limit_holds_during_the_wait(agent, back_end):
    grow = shlex.join(python("held = b'x' * (200 << 20)\nwhile True: pass"))
    job, _ = leave(agent, f"{WORK['spinning']}; {grow}", "--mem", "64M")
    (agent.work / "go").touch()
    assert agent.wait_ended(job)["reason"] == "out-of-memory"


def test_the_time_limit_ends_the_wait_and_names_the_processes(agent):
    attempt, output = run_to_end(agent, "--time", "1s", *shell("sleep 1000 & md5sum /dev/zero &"))
    assert attempt["reason"] == "timeout"
    assert "Still at work: md5sum (PID" in attempt["message"]
    assert "sleep" not in attempt["message"]
    assert output == f"capsched: {attempt['message']}\n"


def test_work_that_goes_on_for_five_minutes_fails_the_task(agent):
    job = agent.submit(*shell("md5sum /dev/zero &"))
    with (agent.state / "attempts").open("r+b", buffering=0) as records:
        def deadline_offsets():
            moments = struct.iter_unpack("q", os.pread(records.fileno(), 2048, 4096))
            return [4096 + 8 * place for place, (usec,) in enumerate(moments)
                    if 240 < usec / 1e6 - time.monotonic() <= 300]

        [offset] = wait_until(deadline_offsets, "a deadline five minutes off to be on record")
        os.pwrite(records.fileno(), struct.pack("q", 1), offset)
    attempt = agent.wait_ended(job)
    assert (attempt["reason"], attempt["exit_code"]) == ("left-running", 0)
    assert "Still at work: md5sum (PID" in agent.output(job)
    assert agent.job(job)["state"] == "failed"
    assert agent.cli("wait", job, check=False).returncode == 1
