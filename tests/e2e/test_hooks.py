"""The admin's prolog and epilog."""

from harness import is_alive, wait_until
from tasks import shell, until_exists, wait_for_lines

FACTS = "$CAPSCHED_JOB_ID.$CAPSCHED_ATTEMPT $CAPSCHED_REASON $CAPSCHED_EXIT_CODE"


def hooks(directory, prolog=":", epilog=":"):
    """Each writes a line to `log`, and then runs its code."""
    config = "[node]\ncpus = 1\nmemory = 4G\n"
    for name, code in (("prolog", prolog), ("epilog", epilog)):
        program = directory / name
        program.write_text(f"#!/bin/sh\ncd {directory}\necho {name} {FACTS} >> log\n{code}\n")
        program.chmod(0o755)
        config += f"{name} = {program}\n"
    return config


def node(agent):
    return agent.call("ListNodes")["nodes"][0]


def test_they_surround_each_task_in_a_cluster(start_cluster, tmp_path):
    config = hooks(tmp_path, "echo $CAPSCHED_USER $CAPSCHED_NODE $CAPSCHED_CPUS > facts", "exit 1")
    agent = start_cluster(config, nodes=1).nodes[0]
    first = agent.submit(*shell(f"echo task >> {tmp_path}/log; exit 3"))
    second = agent.submit("true")
    assert agent.wait_ended(second)["exit_code"] == 0
    assert (tmp_path / "log").read_text().splitlines() == [
        f"prolog {first}.1", "task", f"epilog {first}.1 exited 3",
        f"prolog {second}.1", f"epilog {second}.1 exited 0"]
    assert (tmp_path / "facts").read_text() == f"{agent.job(first)['user']} node1 1\n"
    wait_until(lambda: f"The epilog of attempt {first}.0.1 exited 1." in agent.log(), "its line")


def test_a_broken_prolog_costs_no_task_anything(start_agent, tmp_path):
    agent = start_agent(hooks(tmp_path, "echo no scratch; exit 1"))
    job = agent.submit("-a", "1-3", "true")
    wait_until(lambda: "its prolog exited 1: no scratch" in str(node(agent)), "the node's fault")
    assert node(agent)["state"] == "unhealthy"
    assert wait_for_lines(tmp_path / "log", 2) == [f"prolog {job}.1", f"epilog {job}.1 not-started"]
    agent.reload(hooks(tmp_path, "exec sleep 1000") + "hook-timeout = 1s\n")
    wait_until(lambda: "its prolog did not end within 1s" in str(node(agent)), "the time limit")
    agent.reload(hooks(tmp_path, "[ $CAPSCHED_TASK_INDEX != 3 ] || { echo over quota; exit 77; }"))
    assert agent.wait_ended(job, 1)["attempt"] == 1
    refused = agent.wait_ended(job, 3)
    assert refused["reason"] == "launch-failed" and "over quota" in refused["message"]
    assert node(agent)["state"] == "active"


def test_a_cancel_or_a_restart_kills_the_prolog(start_agent, tmp_path):
    agent = start_agent(hooks(tmp_path, "echo $$ >> pids; exec sleep 1000"))
    job = agent.submit("touch", tmp_path / "ran")
    wait_for_lines(tmp_path / "pids")
    agent.kill()
    agent.start()
    pids = wait_for_lines(tmp_path / "pids", 2)
    agent.cli("cancel", job)
    agent.wait_state(job, "cancelled")
    assert (tmp_path / "log").read_text().splitlines() == [
        f"prolog {job}.1", f"epilog {job}.1 not-started",
        f"prolog {job}.1", f"epilog {job}.1 cancelled"]
    assert not any(is_alive(int(pid)) for pid in pids) and not (tmp_path / "ran").exists()


def test_the_epilog_runs_once_across_restarts(start_agent, tmp_path):
    agent = start_agent(hooks(tmp_path, epilog=f"{until_exists('go')}; echo done >> log"))
    job = agent.submit(*shell(until_exists(tmp_path / "end")))
    pid = agent.wait_running(job)["pid"]
    agent.kill()
    (tmp_path / "end").touch()
    wait_until(lambda: not is_alive(pid), "the task to end")
    agent.start()
    wait_for_lines(tmp_path / "log", 2)
    agent.kill()
    agent.start()
    assert agent.job(job)["state"] == "running"
    (tmp_path / "go").touch()
    assert agent.wait_ended(job)["exit_code"] == 0
    assert (tmp_path / "log").read_text().splitlines() == [
        f"prolog {job}.1", f"epilog {job}.1 exited 0", "done"]


def test_the_epilog_is_told_of_a_drain_as_one(start_agent, tmp_path):
    agent = start_agent(hooks(tmp_path))
    job = agent.submit("sleep", "1000")
    agent.wait_running(job)
    agent.cli("drain", "--timeout", "0")
    assert wait_for_lines(tmp_path / "log", 2)[1] == f"epilog {job}.1 drained"
