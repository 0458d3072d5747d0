"""A command inside a running task."""

import os
from pathlib import Path

import pytest
from harness import machine, wait_until
from harness.machine import User
from terminal import Shell, Terminal

NOBODY = User.named("nobody")
UNTIL_TOLD = ("sh", "-c", "until [ -e done ]; do sleep .02; done")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def started(agent, *options, **how):
    job = agent.submit(*options, *UNTIL_TOLD, **how)
    agent.wait_running(job)
    return job


def refusal(agent, job, **how):
    result = agent.cli("run", "--in", job, "true", check=False, **how)
    assert result.returncode == 125
    return result.stderr


def test_it_has_the_tasks_cgroups_environment_and_directory(agent):
    job = started(agent, env={"COLOUR": "red"})
    agent.kill()
    agent.start()
    result = agent.cli("run", "--in", job, "sh", "-c",
                       "echo $COLOUR $CAPSCHED_JOB_ID; pwd; cat; cat /proc/self/cgroup; exit 7",
                       input="typed\n", cwd="/", env={"COLOUR": "blue"}, check=False)
    groups = Path(f"/proc/{agent.wait_running(job)['pid']}/cgroup").read_text()
    assert (result.returncode, result.stdout) == (7, f"red {job}\n{agent.work}\ntyped\n{groups}")
    assert agent.cli("run", "--in", job, "no-such-program", check=False).returncode == 127
    assert agent.job(job)["state"] == "running"


@pytest.mark.parametrize("fallback", [False, True])
def test_it_freezes_and_ends_with_the_task(start_agent, fallback):
    agent = start_agent(fallback=fallback)
    job = started(agent)
    visit = agent.popen("run", "--in", job, "sh", "-c",
                        "(setsid sh -c 'echo $$; while :; do echo >>beats; done' &); sleep 1000")
    busy = int(visit.stdout.readline())
    beats = agent.work / "beats"
    wait_until(beats.exists, "the first beat")

    def is_still():
        before = beats.stat().st_size
        assert "frozen" in refusal(agent, job)
        return beats.stat().st_size == before

    agent.cli("suspend", job)
    wait_until(is_still, "the command to freeze")
    agent.cli("resume", job)
    (agent.work / "done").touch()
    assert agent.wait_ended(job)["exit_code"] == 0 and agent.job(job)["state"] == "succeeded"
    assert visit.wait(10) == 125 and "has ended" in visit.stderr.read()
    assert not machine.is_alive(busy)


def test_a_shell_has_the_terminal_and_gives_it_back(agent):
    job = started(agent)
    with Shell(agent) as shell:
        shell.enter(f"run --in {job} sh -c 'echo be$((1))gun; exec sleep 1000'")
        shell.expect_next("be1gun")
        shell.type("\x1a")
        shell.expect_next("Stopped")
        shell.enter("kill %1")
        shell.expect_next("Exit 143")
    with Terminal(agent, "run", "--in", job, "bash", "--norc") as terminal:
        terminal.type("echo in $CAPSCHED_JOB_ID\n")
        terminal.expect(f"in {job}\n")
        (agent.work / "done").touch()
        assert terminal.finish() == 125
        assert terminal.modes() == terminal.first_modes


@as_root
def test_root_enters_as_the_owner_on_another_terminal_and_others_cannot(agent):
    assert "Only the owner" in refusal(agent, started(agent), user=NOBODY)
    job = started(agent, user=NOBODY)
    assert agent.cli("run", "--in", job, "id", "-un", user=NOBODY).stdout == "nobody\n"
    with Terminal(agent, "run", "--in", job, "sh", "-c", "id -u; id -G; tty; read x") as terminal:
        terminal.expect(f"{NOBODY.uid}\n{NOBODY.gid}\n/dev/pts/.*\n")
        assert os.readlink(f"/proc/{terminal.process.pid}/fd/0") not in terminal.text().split()
        terminal.type("\n")
        assert terminal.finish() == 0


def test_refusals_name_the_cause(agent):
    array = agent.submit("-a", "1-2", *UNTIL_TOLD)
    for index in 1, 2:
        agent.wait_running(array, index)
    assert f"such as {array}.1" in refusal(agent, array)
    assert "not running" in refusal(agent, agent.submit("--hold", "true"))
    assert "--mem" in agent.cli("run", "--in", array, "--mem", "1G", "true", check=False).stderr
    if agent.enforcement("containment") == "kernel":
        nested = agent.cli("run", "--in", f"{array}.1", agent.programs.capsched, "run", "--in",
                           f"{array}.2", "true", check=False)
        assert "cannot leave one task for another" in nested.stderr


def test_srun_enters_a_job(agent):
    job = started(agent, "-c", "2")
    command = ("sh", "-c", "echo $SLURM_JOB_ID $SLURM_PROCID")
    assert agent.slurm("srun", f"--jobid={job}", *command).stdout == f"{job} 0\n"
    said = agent.slurm("srun", f"--jobid={job}", "--overlap", "-n2", *command).stdout
    assert sorted(said.splitlines()) == [f"{job} 0", f"{job} 1"]
    with Shell(agent) as shell:
        shell.enter(f"{agent.programs.slurm}/srun --jobid={job} --overlap --pty bash --norc")
        shell.enter("echo in $SLURM_JOB_ID; exit")
        shell.expect_next(f"in {job}\n")


def test_in_a_cluster_it_works_on_the_tasks_node(start_cluster):
    cluster = start_cluster(nodes=2)
    job = started(cluster.node("node1"))
    there = cluster.node("node1").wait_running(job)["node"]
    assert cluster.node(there).cli("run", "--in", job, "printenv",
                                   "CAPSCHED_JOB_ID").stdout == f"{job}\n"
    other = cluster.node("node2" if there == "node1" else "node1")
    assert f"runs on node {there}" in refusal(other, job)


def test_a_task_of_the_last_releases_keeper_is_entered_and_extended(start_agent, programs,
                                                                    previous_programs):
    agent = start_agent(programs=previous_programs)
    job = started(agent, "-t", "1h")
    agent.kill()
    agent.programs = programs
    agent.start()
    assert agent.cli("run", "--in", job, "printenv", "CAPSCHED_JOB_ID").stdout == f"{job}\n"
    agent.cli("update", job, "-t", "2h")
    agent.kill()
    agent.start()
    assert agent.wait_running(job)["time_limit"] == 7200
