"""The node's state, the scheduler's health record and the metrics."""

import shutil
import subprocess

import pytest

from harness import wait_until
from tasks import shell, until_exists

FOREVER = ("sleep", "1000")


def node(agent):
    return agent.call("ListNodes")["nodes"][0]


def wait_node(agent, state):
    return wait_until(lambda: (each := node(agent))["state"] == state and each, f"a {state} node")


def samples(agent):
    lines = agent.call("GetMetrics")["text"].splitlines()
    return {name: float(value) for name, value in
            (line.removeprefix("capsched_").rsplit(" ", 1) for line in lines if line[0] != "#")}


@pytest.mark.parametrize("script", ["echo the disk is ill; exit 2", "echo ERROR the disk is ill"])
def test_a_failing_health_command_stops_new_work_until_it_passes(start_agent, script):
    agent = start_agent(start=False)
    check = agent.work / "check"
    check.write_text("true")
    agent.write_config("[node]\ncpus = 4\nmemory = 4G\nmonitor-interval = 100ms\n"
                       f"health-command = sh {check}\n")
    agent.start()
    running = agent.submit(*FOREVER)
    agent.wait_running(running)
    check.write_text(script)
    assert "the disk is ill" in wait_node(agent, "unhealthy")["message"]
    job = agent.submit("true")
    assert "the disk is ill" in agent.call("Why", id=job)["sentences"][0]
    check.write_text("true")
    agent.cli("wait", job)
    assert len(agent.task(running)["attempts"]) == 1


def test_a_drain_waits_for_tasks_and_outlasts_a_restart(agent):
    running = agent.submit(*shell(until_exists("go")))
    agent.wait_running(running)
    assert agent.call("Drain")["node"]["state"] == "decommissioning"
    waiting = agent.submit("true")
    agent.restart()
    (agent.work / "go").touch()
    wait_node(agent, "decommissioned")
    assert (agent.job(running)["state"], agent.job(waiting)["state"]) == ("succeeded", "waiting")
    agent.call("Undrain")
    agent.cli("wait", waiting)


def test_a_drain_requeues_what_outlasts_its_timeout(agent):
    job = agent.submit(*FOREVER)
    agent.wait_running(job)
    agent.call("Drain", timeout=0.1)
    wait_node(agent, "decommissioned")
    attempt = agent.task(job)["attempts"][0]
    assert (attempt["reason"], attempt["message"]) == ("drained", "Its node was drained.")
    assert agent.job(job)["state"] == "waiting"


def test_health_names_the_last_task_by_its_index_after_its_job_has_gone(agent):
    job = agent.submit("--array", "10-20:10%1", "true")
    agent.cli("wait", job)
    operations = {each["name"]: each for each in agent.call("GetHealth")["operations"]}
    for name in ("allocation", "release"):
        last = operations[name]["last"]
        assert (operations[name]["total"], last["job"], last["task"]) == (2, job, 20)
    assert operations["preemption"]["last"] is None


def test_metrics_follow_a_reclaim(start_agent):
    agent = start_agent("[node]\ncpus = 2\nmemory = 4G\nresource.licence = 2\n"
                        "[defaults]\nreclaim-within = 0\n[queue a]\n[queue b]\n")
    agent.wait_running(agent.submit("-q", "b", "--array", "1-3", *FOREVER), 2)
    assert samples(agent)['queue_borrowed_cpus{queue="b"}'] == 1
    agent.wait_running(agent.submit("-q", "a", "--resource", "licence=1", *FOREVER))
    assert {
        'nodes{state="active"}': 1, 'nodes{state="lost"}': 0, "capacity_memory_bytes": 4 << 30,
        "used_cpus": 2, 'used_resources{resource="licence"}': 1, "tasks_assigned_total": 3,
        "tasks_preempted_total": 1, "startup_delay_seconds_count": 3,
        'allocation_delay_seconds_bucket{le="+Inf"}': 3, 'queue_guaranteed_cpus{queue="a"}': 1,
        'queue_borrowed_cpus{queue="b"}': 0, 'queue_waiting_tasks{queue="b"}': 2,
        'queue_reclaim_latency_seconds_count{queue="a"}': 1,
        'queue_missed_deadlines_total{queue="a"}': 0,
    }.items() - samples(agent).items() == set()
    wait_until(lambda: 0 < samples(agent)["event_loop_cpu_maximum_ratio"], "a whole second")


@pytest.mark.guest
def test_promtool_accepts_the_metrics(start_agent):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool, which the guest has")
    agent = start_agent("[node]\ncpus = 2\nmemory = 4G\nresource.map-slot = 2\n[queue a.b]\n")
    subprocess.run(["promtool", "check", "metrics"], input=agent.call("GetMetrics")["text"],
                   text=True, check=True)
