"""What a task starts with, and what it is told when it cannot start."""

import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from harness import wait_until
from tasks import python, run_to_end, shell

HAS_TIME_SLICES = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 12)


def test_a_task_is_told_who_it_is_and_what_it_has(agent):
    stale = {"CAPSCHED_JOB_ID": "999", "CAPSCHED_MARK": "another's", "KEPT": "a=b\nc"}
    job = agent.submit("-c", "2.5", "--mem", "64M", "-a", "7-7", "env", "-0", env=stale)
    agent.wait_ended(job)
    lines = agent.output(job).split("\0")
    assert {f"CAPSCHED_JOB_ID={job}", "CAPSCHED_TASK_INDEX=7", "CAPSCHED_ATTEMPT=1",
            "CAPSCHED_QUEUE=default", "CAPSCHED_CPUS=2.5", f"CAPSCHED_MEMORY={64 << 20}",
            "OMP_NUM_THREADS=3", "KEPT=a=b\nc"} <= set(lines)
    assert not {"CAPSCHED_JOB_ID=999", "CAPSCHED_MARK=another's"} & set(lines)


@pytest.mark.parametrize("given, seen", [({}, "4"), ({"OMP_NUM_THREADS": "9"}, "9")])
def test_the_thread_count_follows_the_cpus_unless_it_is_set(agent, given, seen):
    assert run_to_end(agent, "-c", "4", "printenv", "OMP_NUM_THREADS", env=given)[1] == f"{seen}\n"


def test_a_large_environment_arrives_whole(agent):
    large = {f"LARGE{number}": "x" * 50_000 for number in range(5)}
    _, output = run_to_end(agent, *shell("env | grep ^LARGE | wc -c"), env=large)
    assert int(output) == 5 * len("LARGE0=\n" + "x" * 50_000)


def test_a_script_runs_as_it_was_when_submitted(agent):
    job = agent.submit_raw("./gone.sh", "an argument", script='#!/bin/sh\necho "got $1"\n')
    assert agent.wait_ended(job)["exit_code"] == 0
    assert agent.output(job) == "got an argument\n"


def test_nothing_of_the_agents_process_is_inherited(start_agent):
    def unusual_settings():
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        resource.setrlimit(resource.RLIMIT_NOFILE, (2000, hard_limit))
        resource.setrlimit(resource.RLIMIT_CPU, (5000, resource.RLIM_INFINITY))
        os.umask(0o077)
        if os.geteuid() == 0:
            os.nice(3)
            with open("/proc/self/oom_score_adj", "w") as score:
                score.write("300")

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    agent = start_agent(start=False)
    with agent.log_file.open("ab") as log:
        agent.process = subprocess.Popen(agent.command, env=agent.environment(), stderr=log,
                                         pass_fds=[log.fileno()], preexec_fn=unusual_settings)
    from_shell = "ulimit -n; ulimit -t; umask; nice; cat /proc/self/oom_score_adj; ls /proc/$$/fd"
    wait_until(agent.answers)
    assert run_to_end(agent, *shell(from_shell), umask=0o027)[1].split() == [
        str(soft_limit), "unlimited", "0027", "0", "0", "0", "1", "2"]
    _, signals = run_to_end(agent, "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
    assert [int(line.split()[1], 16) for line in signals.splitlines()] == [0, 0]
    keepers_files = Path(f"/proc/{agent.keeper_pids()[0]}/fd").iterdir()
    assert str(agent.log_file) not in map(os.readlink, keepers_files)


def slice_of(pid):
    return int(Path(f"/proc/{pid}/sched").read_text().partition("se.slice")[2].split()[1])


def test_the_agent_and_the_keeper_preempt_tasks_which_inherit_none_of_that(agent):
    job = agent.submit("sh", "-c", "echo $$; exec sleep infinity")
    task = int(wait_until(lambda: agent.output(job)))
    keeper = agent.keeper_pids()[-1]
    assert os.sched_getscheduler(keeper) == os.SCHED_OTHER | os.SCHED_RESET_ON_FORK
    assert os.sched_getscheduler(task) == os.SCHED_OTHER
    assert os.getpriority(os.PRIO_PROCESS, task) == 0
    if HAS_TIME_SLICES:
        assert slice_of(keeper) < slice_of(agent.pid) < slice_of(task) == slice_of("self")


def test_the_health_command_has_none_of_the_agents_precedence(start_agent):
    agent = start_agent(start=False)
    pid_file = agent.work / "health.pid"
    pid_file.touch()
    agent.write_config(f"[node]\nhealth-command = echo $$ >{pid_file} && exec sleep infinity\n")
    agent.start()
    command = int(wait_until(pid_file.read_text))
    wait_until(lambda: os.getpriority(os.PRIO_PROCESS, command) == 0, "its nice value's reset")
    if HAS_TIME_SLICES:
        assert slice_of(agent.pid) < slice_of(command) == slice_of("self")


def test_a_task_leads_its_own_session(agent):
    assert run_to_end(agent, *python("print(os.getsid(0) == os.getpid())"))[1] == "True\n"


@pytest.mark.parametrize("content, mode, exit_code, cause", [
    (None, 0, 127, "Cannot run ./program: No such file or directory"),
    ("", 0o644, 126, "Cannot run ./program: Permission denied"),
    ("#!/no/such/shell\n", 0o755, 127, "Cannot run the interpreter of ./program: No such file"),
])
def test_a_command_that_cannot_run_says_why(agent, content, mode, exit_code, cause):
    if content is not None:
        (agent.work / "program").write_text(content)
        (agent.work / "program").chmod(mode)
    job = agent.submit_raw("./program")
    attempt = agent.wait_ended(job)
    assert (attempt["reason"], attempt["exit_code"]) == ("launch-failed", exit_code)
    assert cause in attempt["message"]
    assert cause in agent.output(job)


@pytest.mark.parametrize("parameter, cause", [
    ("directory", "Cannot enter the directory"),
    ("output", "Cannot open the output file"),
    ("error", "Cannot open the error file"),
])
def test_a_path_that_cannot_be_used_is_named(agent, parameter, cause):
    attempt = agent.wait_ended(agent.submit_raw("true", **{parameter: "/no/such/place"}))
    assert (attempt["reason"], attempt["exit_code"]) == ("launch-failed", None)
    assert f"{cause} /no/such/place: No such file or directory" in attempt["message"]


def test_an_output_path_cannot_name_a_descriptor_of_the_keeper(agent):
    for descriptor in range(3, 10):
        attempt = agent.wait_ended(agent.submit_raw("true", output=f"/proc/self/fd/{descriptor}"))
        assert attempt["reason"] == "launch-failed"


def test_a_fifo_that_nobody_reads_blocks_only_its_task(agent):
    os.mkfifo(agent.work / "fifo")
    blocked = agent.submit("-o", "fifo", "true")
    agent.wait_running(blocked)
    assert run_to_end(agent, "echo", "passed")[1] == "passed\n"
    agent.cli("cancel", blocked)
    attempt = agent.wait_ended(blocked)
    assert (attempt["reason"], attempt["signal"]) == ("cancelled", signal.SIGTERM)


def test_tasks_do_not_share_the_keepers_keyring(service, alice, bob):
    # /proc/keys lists what a process may see, and systemd puts this key in each service's keyring.
    for user in (alice, bob):
        _, keys = run_to_end(service, "cat", "/proc/keys", user=user)
        assert f"_uid.{user.uid}" in keys
        assert "invocation_id" not in keys
