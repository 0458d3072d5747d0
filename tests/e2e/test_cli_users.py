"""What one user sees of another's jobs, and may do to them."""

from terminal import Terminal

ADMIN = "[queue default]\nadmin-acl = bob\n"


def test_logs_reads_with_the_callers_own_rights(start_agent, alice, bob):
    agent = start_agent()
    job = agent.submit("echo", "secret", user=alice, umask=0o077)
    agent.cli("wait", job, user=alice)
    assert agent.cli("logs", job, user=alice).stdout == "secret\n"
    as_stranger = agent.cli("logs", job, user=bob, check=False)
    agent.reload(ADMIN)
    as_admin = agent.cli("logs", job, user=bob, check=False)
    for result, complaint in [(as_stranger, "is alice's"), (as_admin, "Permission denied")]:
        assert (result.returncode, result.stdout) == (1, "")
        assert complaint in result.stderr


def test_another_users_log_cannot_drive_the_terminal(agent, alice):
    job = agent.submit("printf", r"a\tb\033[2J\n", user=alice)
    agent.cli("wait", job)
    assert agent.cli("logs", job).stdout == "a\tb\x1b[2J\n"
    with Terminal(agent, "logs", job) as terminal:
        assert terminal.finish() == 0
        assert terminal.text() == "a\tb\\x1b[2J\n"


def test_a_filter_leaves_other_users_jobs_alone(agent, alice, bob):
    hers, his = (agent.submit("sleep", "600", user=user) for user in (alice, bob))
    assert [job["id"] for job in agent.json("jobs", "--me", user=bob)] == [his]
    result = agent.cli("cancel", "--queue", "default", user=bob, check=False)
    assert result.returncode == 1 and "Left 1 job alone" in result.stderr
    agent.wait_state(his, "cancelled")
    assert agent.job(hers)["state"] == "running"
