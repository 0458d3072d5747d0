"""A crash or an upgrade of the agent or of the keeper ends no task, loses no exit status and
starts no attempt twice."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import Agent, cgroups, is_alive, parent_of, systemctl, wait_until
from harness.machine import Programs, popen_identity
from tasks import ON_EACH_BACK_END, run_to_end, shell, until_exists, wait_for_lines

WAITS_AND_EXITS_7 = shell(f"echo $CAPSCHED_ATTEMPT >>ran; {until_exists('go')}; exit 7")
EXITS_7 = shell("echo ran >>ran; exit 7")
STUBBORN = shell("trap '' TERM; sleep 1000 & echo $! >child; wait")


@pytest.fixture
def crashing_agent(start_agent, programs):
    """Starts an agent which, or whose keeper, crashes once at that point."""
    if b"CAPSCHED_CRASH_AT" not in programs.keeper.read_bytes():
        pytest.skip("needs a build with crash points, as make test's is")

    def start(point, config=""):
        agent = start_agent(config, start=False)
        agent.env = {"CAPSCHED_CRASH_AT": point, "CAPSCHED_CRASH_ONCE": f"{agent.work}/crashed"}
        agent.start()
        return agent

    return start


def restart_after_crash(agent):
    assert agent.wait_exit() == -signal.SIGKILL
    assert (agent.work / "crashed").exists()
    agent.start()


def call_into_crash(agent, method, job):
    """Unlike the command line, this does not ask the next agent again."""
    with contextlib.suppress(OSError):
        agent.call(method, id=job)


def assert_ran_once(agent, job):
    agent.wait_ended(job)
    attempts = agent.task(job)["attempts"]
    assert [(each["reason"], each["exit_code"]) for each in attempts] == [("exited", 7)]
    assert len(wait_for_lines(agent.work / "ran")) == 1


def finish_while_no_agent_runs(agent, pid):
    (agent.work / "go").touch()
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the keeper to collect the task")


@pytest.mark.guest
@pytest.mark.parametrize("point", [
    "node-start-recorded", "node-start-cgroup", "node-start-sent", "node-start-answered",
    "node-kill-due", "node-kill-begun", "node-finish-empty", "node-finish-settled",
    "node-finish-removed", "node-finish-reported", "node-finish-stored"])
def test_the_agent_crashes_in_a_tasks_life(crashing_agent, point):
    agent = crashing_agent(point)
    leaves = "sleep 1000 & " if "kill" in point else ""
    submit = agent.popen("submit", *shell(leaves + EXITS_7[-1]))
    restart_after_crash(agent)
    assert_ran_once(agent, int(submit.communicate()[0]))


@pytest.mark.guest
@pytest.mark.parametrize("point", [
    "keeper-start-received", "keeper-start-forked", "keeper-start-claimed", "keeper-exit-seen",
    "keeper-exit-recorded"])
def test_the_keeper_crashes_in_a_tasks_life(crashing_agent, point):
    agent = crashing_agent(point)
    assert_ran_once(agent, agent.submit(*EXITS_7))
    assert (agent.work / "crashed").exists()


@ON_EACH_BACK_END
@pytest.mark.parametrize("point", [
    "node-stop-recorded", "node-warn-recorded", "node-warn-sent", "node-kill-due",
    "node-kill-begun"])
def test_the_next_agent_finishes_a_kill(crashing_agent, back_end, point):
    agent = crashing_agent(point, "[queue default]\ngrace = 100ms\n")
    job = agent.submit(*STUBBORN)
    child = int(wait_for_lines(agent.work / "child")[0])
    call_into_crash(agent, "Cancel", job)
    restart_after_crash(agent)
    attempt = agent.wait_ended(job)
    assert (attempt["reason"], attempt["signal"]) == ("cancelled", signal.SIGKILL)
    assert not is_alive(child)


def is_frozen(attempt):
    events = Path(attempt["cgroup"] or "/") / "cgroup.events"
    if events.exists():
        return "frozen 1" in events.read_text()
    return Path(f"/proc/{attempt['pid']}/stat").read_text().split()[2] in "TD"


@ON_EACH_BACK_END
@pytest.mark.parametrize("point", [
    "node-freeze-recorded", "node-freeze-begun", "node-thaw-recorded"])
def test_after_a_crash_a_task_is_frozen_only_if_it_is_shown_so(crashing_agent, back_end, point):
    agent = crashing_agent(point)
    job = agent.submit(*shell("echo up >ran; exec sleep 1000"))
    attempt = agent.wait_running(job)
    wait_for_lines(agent.work / "ran")
    call_into_crash(agent, "Suspend", job)
    if point == "node-thaw-recorded":
        wait_until(lambda: is_frozen(attempt), "the task to be frozen")
        call_into_crash(agent, "Resume", job)
    restart_after_crash(agent)
    # The call was never answered, so it may or may not have taken effect.
    is_suspended = agent.job(job)["state"] == "suspended"
    wait_until(lambda: is_frozen(attempt) == is_suspended, "the task to be as it is shown", 5)
    agent.call("Resume" if is_suspended else "Suspend", id=job)
    wait_until(lambda: is_frozen(attempt) != is_suspended, "the task to change", 5)


@pytest.mark.parametrize("point", ["finish-reported", "finish-saved"])
def test_a_crash_during_a_try_fails_no_job_whose_command_is_missing(crashing_agent, point):
    agent = crashing_agent(point)
    tool = agent.work / "tool"
    tool.symlink_to("/bin/true")
    agent.cli("drain")
    job = agent.submit(tool)
    tool.unlink()
    with contextlib.suppress(OSError):
        agent.call("Undrain")
    restart_after_crash(agent)
    wait_until(lambda: agent.call("Why", id=job)["reason"] in ("missing", "failed"))
    tool.symlink_to("/bin/true")
    agent.cli("wait", job)


@ON_EACH_BACK_END
def test_a_task_that_ends_while_no_agent_runs_keeps_its_exit_code(agent, back_end):
    job = agent.submit(*WAITS_AND_EXITS_7)
    pid = agent.wait_running(job)["pid"]
    agent.kill()
    agent.start()
    assert agent.wait_running(job)["pid"] == pid
    agent.stop()
    finish_while_no_agent_runs(agent, pid)
    wait_until(lambda: not agent.keeper_pids(), "the keeper to end with its last task")
    agent.start()
    assert_ran_once(agent, job)


@pytest.mark.parametrize("victim", ["first", "working"])
def test_either_process_of_a_private_keeper_may_die(agent, victim):
    job = agent.submit(*WAITS_AND_EXITS_7)
    pid = agent.wait_running(job)["pid"]
    wait_for_lines(agent.work / "ran")
    first, working = parent_of(parent_of(pid)), parent_of(pid)
    os.kill({"first": first, "working": working}[victim], signal.SIGKILL)
    assert run_to_end(agent, "echo", "serving")[1] == "serving\n"
    assert is_alive(pid)
    (agent.work / "go").touch()
    assert_ran_once(agent, job)


def test_tasks_that_both_processes_have_dropped_are_lost(agent):
    job = agent.submit(*WAITS_AND_EXITS_7)
    pid = agent.wait_running(job)["pid"]
    wait_for_lines(agent.work / "ran")
    first, working = parent_of(parent_of(pid)), parent_of(pid)
    os.kill(working, signal.SIGKILL)
    assert run_to_end(agent, "echo", "serving")[1] == "serving\n"
    os.kill(first, signal.SIGKILL)
    assert wait_for_lines(agent.work / "ran", 2) == ["1", "2"]
    assert not is_alive(pid)


@ON_EACH_BACK_END
def test_the_tasks_of_a_lost_keeper_are_killed_and_run_again(agent, back_end):
    job = agent.submit(*WAITS_AND_EXITS_7)
    pid = agent.wait_running(job)["pid"]
    wait_for_lines(agent.work / "ran")
    for keeper in (parent_of(parent_of(pid)), parent_of(pid)):
        os.kill(keeper, signal.SIGKILL)
    assert wait_for_lines(agent.work / "ran", 2) == ["1", "2"]
    assert not is_alive(pid)
    (agent.work / "go").touch()
    agent.wait_ended(job)
    assert [each["reason"] for each in agent.task(job)["attempts"]] == ["node-lost", "exited"]


# Without cgroups, since an agent that takes itself for the machine's own never removes them.
@pytest.mark.fallback
def test_a_task_that_a_shutdown_ends_is_lost_whatever_its_exit_code(start_agent, programs):
    agent = start_agent(env={"CAPSCHED_KEEPER": "external"}, start=False)
    agent.launch()
    command = [programs.keeper, "--state-dir", agent.state]
    with subprocess.Popen(command, env=agent.environment(), **popen_identity(agent.user)) as keeper:
        try:
            wait_until(agent.answers)
            job = agent.submit(*shell("trap 'exit 0' TERM; echo up >>ran; sleep 1000 & wait"))
            pid = agent.wait_running(job)["pid"]
            wait_for_lines(agent.work / "ran")
            agent.stop()
            # As slow as it could ever be: it gets to its TERM only after the task has gone.
            keeper.send_signal(signal.SIGSTOP)
            wait_until(lambda: ") T" in Path(f"/proc/{keeper.pid}/stat").read_text())
            keeper.terminate()
            os.killpg(pid, signal.SIGTERM)
            wait_until(lambda: agent.keeper_pids() == [keeper.pid], "the working process to end")
        finally:
            keeper.terminate()
            keeper.send_signal(signal.SIGCONT)
    agent.env = {}
    agent.start()
    wait_for_lines(agent.work / "ran", 2)
    assert agent.task(job)["attempts"][0]["reason"] == "node-lost"


def test_the_agent_carries_on_when_systemd_replaces_its_keeper(service, alice):
    job = service.submit("--mem", "64M", *WAITS_AND_EXITS_7, user=alice)
    first = service.wait_running(job)
    wait_for_lines(service.work / "ran")
    agent_pid = service.pid
    systemctl("reload", "capsched-tasks.service")
    assert run_to_end(service, "echo", "serving", user=alice)[1] == "serving\n"
    assert is_alive(first["pid"])

    systemctl("restart", "capsched-tasks.service")
    wait_for_lines(service.work / "ran", 2)
    systemctl("kill", "--kill-whom=main", "--signal=KILL", "capsched-tasks.service")
    wait_for_lines(service.work / "ran", 3)
    assert Path(service.wait_running(job)["cgroup"]).parent == Path(first["cgroup"]).parent
    (service.work / "go").touch()
    service.wait_ended(job)
    reasons = [each["reason"] for each in service.task(job)["attempts"]]
    assert reasons == ["node-lost", "node-lost", "exited"]
    assert service.pid == agent_pid
    assert service.enforcement("memory-limit") == "kernel"


def test_hup_puts_the_keeper_on_a_new_binary_if_that_works(programs, adopt, offline):
    ours = Programs.copied(programs.keeper.parent, offline.work)
    agent = Agent(Programs(programs.capsched, Path(shutil.copy(programs.capschedd, offline.work)),
                           ours.keeper, ours.slurm))
    adopt(agent)
    agent.start()
    job = agent.submit(*WAITS_AND_EXITS_7)
    pid = agent.wait_running(job)["pid"]
    keepers = (parent_of(parent_of(pid)), parent_of(pid))
    good = ours.keeper.rename(offline.work / "old")
    ours.keeper.write_text(f"#!/bin/sh\necho tried >>{agent.work}/tried; exit 1\n")
    ours.keeper.chmod(0o755)
    os.kill(keepers[0], signal.SIGHUP)
    wait_for_lines(agent.work / "tried", 2)
    os.replace(shutil.copy(good, offline.work / "new"), ours.keeper)
    os.kill(keepers[0], signal.SIGHUP)
    wait_until(lambda: all(os.readlink(f"/proc/{each}/exe") == str(ours.keeper)
                           for each in keepers), "both processes to run the new binary")
    assert run_to_end(agent, "echo", "serving")[1] == "serving\n"
    assert parent_of(pid) == keepers[1]
    (agent.work / "go").touch()
    assert_ran_once(agent, job)


@pytest.mark.parametrize("keeper", ["stays", "is replaced"])
def test_tasks_of_the_last_release_outlast_an_upgrade(programs, previous_programs, adopt, offline,
                                                      keeper):
    ours = Programs.copied(previous_programs.keeper.parent, offline.work)
    agent = Agent(ours, "[node]\ncpus = 8\nmemory = 4G\n")
    adopt(agent)
    agent.start()
    script = agent.work / "script"
    script.write_text(f"#!/bin/sh\n{until_exists('go')}\necho $1\n")
    script.chmod(0o755)
    plain, frozen = agent.submit(*WAITS_AND_EXITS_7), agent.submit(script, "thawed")
    warned = agent.submit("--warn-signal", "USR1", *shell(
        "trap 'echo saved; exit' USR1; echo up >trapped; while :; do sleep 0.05; done"))
    waiting = agent.submit("--after-any", plain, script, "waited")
    pids = [agent.wait_running(job)["pid"] for job in (plain, frozen, warned)]
    wait_for_lines(agent.work / "trapped")
    agent.cli("suspend", frozen)
    keepers = agent.keeper_pids()

    agent.stop()
    for new in (programs.capsched, programs.capschedd, programs.keeper):
        os.replace(shutil.copy(new, offline.work / "new"), offline.work / new.name)
    if keeper == "is replaced":
        os.kill(keepers[0], signal.SIGHUP)
        wait_until(lambda: all(os.readlink(f"/proc/{each}/exe") == str(ours.keeper)
                               for each in keepers), "both processes to run the new binary")
    agent.start()
    assert agent.keeper_pids() == keepers and all(map(is_alive, pids))
    assert agent.job(frozen)["state"] == "suspended"
    new = agent.submit(script, "new")
    assert agent.cli("run", "cat", input="through").stdout == "through"
    agent.cli("cancel", warned)
    assert agent.wait_ended(warned)["reason"] == "cancelled"
    assert "saved\n" in agent.output(warned)
    agent.cli("resume", frozen)
    (agent.work / "go").touch()
    assert_ran_once(agent, plain)
    agent.cli("wait", frozen, waiting, new)
    assert [agent.output(job) for job in (frozen, waiting, new)] == \
        ["thawed\n", "waited\n", "new\n"]


def test_a_second_keeper_is_refused(agent, programs):
    second = subprocess.run([programs.keeper, "--state-dir", agent.state], capture_output=True,
                            text=True, env=agent.environment())
    assert second.returncode == 1
    assert f"Another keeper is using {agent.state}" in second.stderr
    assert run_to_end(agent, "echo", "serving")[1] == "serving\n"


def test_the_state_directory_may_be_too_long_for_a_socket_address(start_agent):
    agent = start_agent(start=False)
    agent.state = agent.directory / ("long" * 40)
    agent.start()
    assert run_to_end(agent, "echo", "serving")[1] == "serving\n"


@pytest.mark.fallback
def test_require_cgroups_refuses_to_run_without_them(start_agent):
    agent = start_agent("[node]\nrequire-cgroups = yes\n", start=False)
    agent.launch()
    assert agent.wait_exit() == 1
    assert "require-cgroups is set, but the kernel gives no memory-limit here" in agent.log()


def test_a_broken_cgroup_tree_fails_no_job(agent):
    running = agent.submit("sleep", "1000")
    queue = Path(agent.wait_running(running)["cgroup"] or "/").parent
    if not (queue / "cgroup.max.descendants").exists() or queue == Path("/"):
        pytest.skip("needs a cgroup v2 tree")
    (queue / "cgroup.max.descendants").write_text("1")
    job = agent.submit("-a", "1-3", "true")
    wait_until(lambda: agent.call("ListNodes")["nodes"][0]["state"] == "unhealthy")
    assert "cgroup" in agent.call("ListNodes")["nodes"][0]["message"]
    (queue / "cgroup.max.descendants").write_text("max")
    agent.cli("wait", job)
    assert [len(task["attempts"]) for task in agent.job(job)["tasks"]] == [1, 1, 1]


@pytest.mark.needs("process-limit")
def test_a_machine_without_free_processes_fails_no_job(agent):
    sleeper = agent.wait_running(agent.submit(*shell("echo up >ran; exec sleep 1000")))["pid"]
    wait_for_lines(agent.work / "ran")
    queue = next(each.parent for path in cgroups.paths_of(sleeper) if path.name == "1.0.1"
                 for each in cgroups.directories(path) if (each / "pids.max").exists())
    keeper = queue.parents[1] / "keeper"
    keeper.mkdir(exist_ok=True)
    (keeper / "cgroup.procs").write_text(str(agent.keeper_pids()[1]))
    for group in (keeper, queue):
        (group / "pids.max").write_text("1")
    job = agent.submit("-a", "1-3", "true")
    wait_until(lambda: "cannot start processes" in agent.log())
    for group in (keeper, queue):
        (group / "pids.max").write_text("max")
    agent.cli("wait", job)
    assert [len(task["attempts"]) for task in agent.job(job)["tasks"]] == [1, 1, 1]
