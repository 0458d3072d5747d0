"""The verbs that change jobs and nodes, and those that explain the scheduler."""

import re
import urllib.error
import urllib.request

import pytest

from harness import wait_until

TWO_QUEUES = "[defaults]\nreclaim-within = 1h\n[queue team.owner]\n[queue default]\n"


def test_hold_keeps_a_job_back_until_its_release(agent):
    blocker = agent.submit("-c", "4", "sleep", "600")
    held, passing = agent.submit("true"), agent.submit("true")
    agent.cli("hold", held)
    agent.cli("cancel", blocker)
    agent.cli("wait", passing)
    assert agent.job(held)["state"] == "held"
    agent.cli("release", "--state", "held")
    agent.cli("wait", held)


def test_suspend_and_resume_keep_the_process(agent):
    job = agent.submit("sleep", "600")
    pid = agent.wait_running(job)["pid"]
    agent.cli("suspend", job)
    agent.wait_state(job, "suspended")
    agent.cli("resume", job)
    agent.wait_state(job, "running")
    assert agent.wait_running(job)["pid"] == pid


def test_a_verb_that_changes_nothing_fails_and_names_the_one_that_would(agent):
    job = agent.submit("sleep", "600")
    agent.wait_running(job)
    for verb, advice in [("hold", "capsched suspend"), ("release", "capsched resume"),
                         ("resume", "capsched release"), ("retry", "no failed task")]:
        result = agent.cli(verb, job, check=False)
        assert result.returncode == 1 and advice in result.stderr


def test_retry_runs_only_the_failed_tasks(agent):
    job = agent.submit("-a", "0-1", "sh", "-c", "test $CAPSCHED_TASK_INDEX -lt $CAPSCHED_ATTEMPT")
    assert agent.cli("wait", job, check=False).returncode == 1
    agent.cli("retry", job)
    agent.cli("wait", job)
    assert [len(task["attempts"]) for task in agent.job(job)["tasks"]] == [1, 2]
    text = agent.cli("show", f"{job}.1").stdout
    assert re.search(r"1 +exited with 1.*\n +2 +exited with 0", text)


def test_update_changes_what_is_given_and_no_more(agent):
    agent.submit("-c", "3", "sleep", "600")
    job = agent.submit("-c", "2", "--mem", "64M", "--no-preempt", "-J", "kept", "true")
    agent.cli("update", job, "-c", "1", "--time", "1h", "--preempt")
    agent.cli("wait", job)
    record = agent.job(job)
    assert [record[key] for key in ("name", "request", "time_limit", "no_preempt")] == \
        ["kept", {"cpus": 1, "memory": 2**26}, 3600, False]


def test_why_and_one_queues_detail_show_an_open_claim(start_agent):
    agent = start_agent(TWO_QUEUES)
    agent.wait_running(agent.submit("-c", "4", "sleep", "600"))
    job = agent.submit("-q", "owner", "true")
    wait_until(lambda: agent.json("why", job)["deadline"], "a claim")
    why = agent.json("why", job)
    assert (why["resource"], why["needed"], why["free"]) == ("cpus", 1, 0)
    assert agent.cli("why", job).stdout.splitlines()[0] == why["sentences"][0]
    detail = agent.cli("queues", "owner").stdout
    user = agent.job(job)["user"]
    for line in (r"Queue +team\.owner", r"cpus +2 +0 +4 +0 +0 +1$", "reclaim-within = 1h$",
                 rf"{user} +0% +1 +\d +0 +1 ", rf"{job}\.0 +{user} +1 CPU.* guarantee +in \d+min"):
        assert re.search(f"^{line}", detail, re.MULTILINE), detail


def test_a_queue_may_be_named_by_its_last_part_but_not_by_a_typo(start_agent):
    agent = start_agent(TWO_QUEUES)
    job = agent.submit("-q", "owner", "sleep", "600")
    assert [each["id"] for each in agent.json("jobs", "-q", "owner")] == [job]
    for arguments in (["queues"], ["jobs", "-q"], ["cancel", "-q"]):
        result = agent.cli(*arguments, "onwer", check=False)
        assert result.returncode == 1 and "Did you mean 'owner'?" in result.stderr


def test_a_drain_with_a_timeout_requeues_until_the_undrain(agent):
    job = agent.submit("sh", "-c", "test $CAPSCHED_ATTEMPT = 2 || sleep 600")
    agent.wait_running(job)
    assert "is decommissioning, with tasks that hold 1 CPU" in agent.cli("drain").stdout
    agent.cli("drain", "--timeout", "0")
    wait_until(lambda: "decommissioned" in agent.cli("nodes").stdout, "an empty node")
    assert agent.job(job)["state"] == "waiting"
    assert "starts no task" in agent.cli("doctor").stdout
    assert "is active" in agent.cli("undrain").stdout
    agent.cli("wait", job)


def test_health_counts_operations_and_names_the_latest(agent):
    agent.cli("wait", agent.submit("-a", "5-6%1", "true"))
    text = agent.cli("health").stdout
    assert re.search(r"^allocation +2 ", text, re.MULTILINE)
    assert re.search(r"^allocation +[\d-]+ [\d:]+ +1\.6 +default ", text, re.MULTILINE)
    assert re.search(r"^preemption +- +- ", text, re.MULTILINE)


def series(text):
    return [line.rsplit(" ", 1)[0] for line in text.splitlines() if line and line[0] != "#"]


def test_metrics_are_served_while_an_agent_answers(agent):
    expected = series(agent.cli("metrics").stdout)
    assert expected and list(agent.json("metrics")) == expected
    server = agent.popen("metrics", "--listen", "127.0.0.1:0")
    url = server.stderr.readline().split()[-1]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with fetch(url) as response:
        assert "version=0.0.4" in response.headers["Content-Type"]
        assert series(response.read().decode()) == expected
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(f"{url}/other")
    agent.stop()
    with pytest.raises(urllib.error.HTTPError, match="503"):
        fetch(url)
    agent.start()
    with fetch(url) as response:
        assert response.status == 200
    server.terminate()
    assert server.wait() == 0


def test_other_verbs_load_no_library_that_only_some_need(offline):
    loaded = offline.cli(env={"LD_TRACE_LOADED_OBJECTS": "1"}).stdout
    assert "jansson" in loaded and not re.search("microhttpd|expat|sqlite|smartcols", loaded)
    is_sanitized = b"__asan_init" in offline.programs.capsched.read_bytes()
    assert is_sanitized or "libm.so" not in loaded
