"""A job's timeline, in the API and in `show`."""

import re

from borrowing import FOREVER

QUEUES = ("[defaults]\nreclaim-within = 0\ngrace = 0\n"
          "[queue owner]\ncapacity = 100%\n[queue default]\ncapacity = 0%\n")


def claim(agent):
    return agent.submit("-q", "owner", "-c", 4, "--mem", "64M", *FOREVER)


def shown(agent, target):
    timeline = agent.cli("show", target).stdout.partition("\nTimeline")[2]
    return [re.sub(r" by \S+", "", line.split("  ")[-1]) for line in timeline.splitlines()]


def test_pauses_and_reclaims_are_told_in_order_and_outlast_a_restart(start_agent):
    agent = start_agent(QUEUES)
    job = agent.submit("--on-reclaim", "suspend", *FOREVER)
    node = agent.wait_running(job)["node"]
    first = claim(agent)
    agent.wait_state(job, "suspended")
    agent.restart()
    agent.cli("cancel", "--now", first)
    agent.wait_state(job, "running")
    agent.cli("requeue", job)
    agent.cli("update", job, "--on-reclaim", "requeue")
    assert shown(agent, job)[:5] == [
        "submitted", f"attempt 1 started on {node}, on borrowed capacity",
        f"attempt 1 paused to make room for job {first} in queue owner", "attempt 1 continued",
        "requeued"]
    agent.cancel_all()

    job = agent.submit("--on-reclaim", "requeue", *FOREVER)
    agent.wait_running(job)
    second = claim(agent)
    agent.wait_running(second)
    agent.cli("hold", job)
    assert shown(agent, job)[2:] == [
        f"attempt 1 killed to make room for job {second} in queue owner",
        "attempt 1 ended: reclaimed (SIGKILL)", "held"]
    assert agent.json("show", job)["timeline"] == agent.call("GetJob", id=job)["job"]["timeline"]


def test_an_attempt_keeps_its_latest_events(start_agent):
    agent = start_agent(QUEUES)
    job = agent.submit("--on-reclaim", "suspend", *FOREVER)
    agent.wait_running(job)
    for _ in range(17):
        last = agent.submit_raw("true", queue="owner", resources={"cpus": 4, "memory": 64 << 20})
        agent.call("Wait", id=last)
        agent.wait_state(job, "running")
    (attempt,) = agent.task(job)["attempts"]
    assert (attempt["suspensions"], len(attempt["events"])) == (17, 32)
    assert attempt["events"][-2]["for_job"] == last


def test_an_array_has_its_own_events_and_the_latest_of_its_tasks(agent):
    job = agent.submit("--array", "1-110", "-o", "/dev/null", "true")
    agent.cli("wait", job)
    whole = agent.call("GetJob", id=job)["job"]
    times = [event["time"] for event in whole["timeline"]]
    assert (len(times), whole["timeline_left_out"]) == (202, 20) and times == sorted(times)
    assert shown(agent, job) == ["submitted", "ended"]
    assert [(event["kind"], event.get("task"))
            for event in agent.json("show", f"{job}.1")["timeline"]] == \
        [("submitted", None), ("started", 1), ("ended", 1), ("ended", None)]
