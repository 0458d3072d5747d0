"""One user cannot fill the state disk."""

import subprocess

from harness import wait_until

BOUND = "[scheduler]\nmax-state-per-user = 2M\n"
LARGE = {f"PAD{i}": "x" * 100_000 for i in range(5)}


def submit_until_refused(agent, *arguments, **options):
    """The jobs that were accepted, and the refusal."""
    jobs = []
    while (result := agent.cli("submit", *arguments, env=LARGE, check=False, **options)).stdout:
        jobs.append(int(result.stdout))
        assert len(jobs) < 40
    return jobs, result.stderr


def test_ended_jobs_count_until_they_leave_the_history(start_agent):
    agent = start_agent(BOUND)
    jobs, refusal = submit_until_refused(agent, "false")
    assert len(jobs) == 5 and "limit of 2M" in refusal and "max-state-per-user" in refusal
    agent.cli("wait", *jobs, check=False)
    agent.restart()
    assert "limit of 2M" in agent.cli("submit", "true", check=False).stderr
    assert "limit of 2M" in agent.cli("retry", jobs[0], check=False).stderr
    agent.reload(BOUND + "keep-history = 0.001s\n")
    wait_until(lambda: agent.cli("submit", "true", check=False).stdout, "room for another job")


def test_waiting_tasks_count_by_default_until_they_are_cancelled(agent):
    agent.cli("drain")
    jobs, refusal = submit_until_refused(agent, "-a", "1-1000000", "true")
    assert len(jobs) <= 17 and "in the agent's database" in refusal
    agent.cli("cancel", *jobs)
    agent.restart()
    agent.submit("true")


def test_a_quarter_of_the_disk_is_the_default_and_others_go_on(start_agent, alice, bob):
    agent = start_agent(start=False)
    agent.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16M,mode=700", "none", agent.state],
                   check=True)
    try:
        agent.start()
        agent.cli("drain")
        jobs, refusal = submit_until_refused(agent, "true", user=alice)
        assert len(jobs) == 9 and "limit of 4M" in refusal and "quarter" in refusal
        agent.restart()
        assert "limit of 4M" in agent.cli("submit", "true", user=alice, check=False).stderr
        agent.submit("true", user=bob)
        agent.shut_down()
        wait_until(lambda: not agent.processes(), "the keeper to end")
    finally:
        subprocess.run(["umount", "--lazy", agent.state], check=True)
