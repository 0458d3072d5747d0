"""Elastic memory: a task that names none grows. In the guests the kernel holds it, and elsewhere it
is polled."""

import re
import shlex

import pytest

from borrowing import (assert_unharmed, crash_at_each, reasons_of, require_crash_points,
                       until_told, wait_holding, why)
from clusters import followers_of, leader_of, wait_all_active
from harness import scaled, wait_until
from tasks import MIB, hold_memory, python, run_to_end, shell, until_exists

# A task starts with 64M.
NODE = "[node]\ncpus = 4\nmemory = 512M\nmonitor-interval = 100ms\n"
MOST = 360  # 70% of the node


def booked(client, job):
    return client.task(job)["attempts"][-1]["resources"]["memory"]


def wait_grown(client, job, mebibytes):
    client.wait_running(job)
    wait_until(lambda: booked(client, job) >= mebibytes * MIB, f"job {job} to have {mebibytes}M")


def once_exists(name, command):
    return shell(f"{until_exists(name)}; exec {shlex.join(command)}")


@pytest.mark.guest
def test_a_task_that_needs_most_of_an_empty_node_succeeds_at_once(start_agent):
    agent = start_agent(f"{NODE}[queue default]\n[queue other]\n")
    job = agent.submit(*once_exists("grow", until_told(MOST)))
    assert not agent.wait_running(job)["borrowed"] and booked(agent, job) == 64 * MIB
    (agent.work / "grow").touch()
    wait_holding(agent, job)
    wait_grown(agent, job, MOST)
    assert agent.wait_running(job)["borrowed"]
    assert agent.call("Why", id=agent.submit("--mem", "200M", "true"))["resource"] == "memory"
    (agent.work / "go").touch()
    assert assert_unharmed(agent, job)["resources"]["memory"] <= 512 * MIB
    assert re.search(r"Memory +raised from 64M to ", agent.cli("show", job).stdout)
    agent.wait_logged("so it is now borrowed")


@pytest.mark.guest
def test_two_such_tasks_both_finish(start_agent):
    agent = start_agent(NODE)
    jobs = [agent.submit(*once_exists("grow", until_told(MOST))) for _ in range(2)]
    for job in jobs:
        agent.wait_running(job)
    (agent.work / "grow").touch()
    (loser,) = wait_until(lambda: [job for job in jobs if agent.job(job)["state"] == "waiting"],
                          "one of them to give way")
    assert "It ran out of memory, and starts again with" in why(agent, loser)
    (agent.work / "go").touch()
    agent.cli("wait", *jobs)
    assert sorted(len(reasons_of(agent, job)) for job in jobs) == [1, 2]
    first, second = agent.task(loser)["attempts"]
    assert first["reason"] == "out-of-memory"
    assert second["resources"]["memory"] > first["resources"]["memory"]
    assert "--mem" not in first["message"] and first["message"] in agent.output(loser)


def test_a_limit_given_later_replaces_what_a_task_had_grown_to(start_agent):
    agent = start_agent(NODE)
    agent.wait_running(agent.submit("--mem", "300M", *shell(until_exists("go"))))
    grow = shlex.join(until_told(MOST))
    job = agent.submit(*shell(f"[ -e again ] || {{ touch again; {grow}; }}"))
    wait_until(lambda: "starts again with" in why(agent, job), "the task to be requeued")
    agent.cli("update", job, "--mem", "100M")
    assert agent.wait_ended(job)["exit_code"] == 0
    assert booked(agent, job) == 100 * MIB


@pytest.mark.parametrize("limit", [
    pytest.param(NODE.replace("512M", "200M"), marks=pytest.mark.guest),
    f"{NODE}[queue default]\ncapacity = 25%\nmax-capacity.memory = 200M\n",
    f"{NODE}[queue default]\nuser-max.memory = 200M\n",
    f"{NODE}[scheduler]\nmax-task-memory = 200M\n",
], ids=["node", "ceiling", "user-max", "max-task-memory"])
def test_a_task_grows_up_to_a_limit_and_ends_within_seconds_beyond_it(start_agent, limit):
    agent = start_agent(limit)
    within = agent.submit(*until_told(160))
    wait_holding(agent, within)
    wait_grown(agent, within, 160)
    (agent.work / "go").touch()
    assert assert_unharmed(agent, within)["resources"]["memory"] <= 200 * MIB

    beyond = agent.submit(*hold_memory(240))
    attempt = agent.wait_ended(beyond, timeout=10)
    assert reasons_of(agent, beyond) == ["out-of-memory"]
    assert attempt["resources"]["memory"] <= 200 * MIB
    assert "limits of its queue and user" in attempt["message"]
    assert agent.output(beyond) == f"capsched: {attempt['message']}\n"


@pytest.mark.guest
def test_with_no_room_a_task_is_requeued_if_it_may_be_and_harms_nobody(start_agent):
    agent = start_agent(NODE)
    neighbour = agent.submit("--mem", "448M", *until_told(400))
    wait_holding(agent, neighbour)
    run = agent.cli("run", *hold_memory(200), check=False, timeout=10)
    assert run.returncode != 0 and "no room for it to grow. Ask for more" in run.stderr

    job = agent.submit(*until_told(200))
    wait_until(lambda: reasons_of(agent, job) == ["out-of-memory"], "the task to be ended", 10)
    agent.restart()
    assert agent.job(job)["state"] == "waiting"
    (agent.work / "go").touch()
    assert_unharmed(agent, neighbour)
    agent.cli("wait", job)
    assert reasons_of(agent, job) == ["out-of-memory", "exited"]


@pytest.mark.parametrize("config, options", [("", ["--mem", "64M"]),
                                             ("[scheduler]\nelastic-memory = no\n", [])])
def test_a_hard_limit_stays_one_on_an_empty_node(start_agent, config, options):
    attempt, _ = run_to_end(start_agent(NODE + config), *options, *hold_memory(100))
    assert (attempt["attempt"], attempt["reason"]) == (1, "out-of-memory")
    assert "its limit of 64M" in attempt["message"]


def test_what_a_task_has_borrowed_by_growing_can_be_reclaimed(start_agent):
    agent = start_agent(f"{NODE}swap = 0\n[defaults]\nreclaim-within = 0\n"
                        "[queue default]\n[queue owner]\n")
    job = agent.submit(*hold_memory(300))
    wait_grown(agent, job, 300)
    agent.cli("wait", agent.submit("-q", "owner", "--mem", "256M", "true"))
    assert reasons_of(agent, job)[0] == "reclaimed"


def test_usage_counts_memory_only_from_when_it_was_booked(start_agent):
    agent = start_agent(NODE)
    job = agent.submit(*once_exists("grow", hold_memory(200)))
    agent.wait_running(job)
    before = agent.wait_ended(agent.submit("sleep", "1"))
    (agent.work / "grow").touch()
    wait_grown(agent, job, 200)
    agent.cli("cancel", "--now", job)
    attempt = agent.wait_ended(job)
    (account,) = agent.json("usage", "--name", "sh")
    small, large = before["ended"] - attempt["started"], attempt["ended"] - before["ended"]
    assert 64 * MIB * (small + large) < account["booked_seconds"]["memory"] < \
        64 * MIB * small + attempt["resources"]["memory"] * large


@pytest.mark.needs("memory-limit")
def test_page_cache_causes_no_growth(start_agent):
    agent = start_agent(NODE)
    file = f"/var/tmp/{agent.directory.name}"
    reader = python(f"file = open('{file}', 'rb'); os.unlink('{file}')\n"
                    "print(len(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[::4096]))")
    attempt, output = run_to_end(agent, *shell(
        f"dd if=/dev/zero of={file} bs=1M count=200 status=none && exec {shlex.join(reader)}"))
    assert (attempt["exit_code"], output) == (0, f"{200 * MIB // 4096}\n")
    assert attempt["peak_memory"] > 56 * MIB and attempt["resources"]["memory"] == 64 * MIB


@pytest.mark.crash
def test_a_crash_at_any_point_of_a_growth_loses_nothing(start_agent):
    agent = start_agent(NODE, start=False)
    require_crash_points(agent)
    agent.start()
    points = ["node-growth-needed", "node-growth-granted", "node-growth-recorded"]
    if agent.enforcement("memory-limit") == "kernel":
        points.append("node-growth-applied")
    job = agent.submit(*once_exists("grow", until_told(100)))
    agent.wait_running(job)
    agent.kill()
    (agent.work / "grow").touch()
    crash_at_each(agent, *points)
    wait_holding(agent, job)
    wait_grown(agent, job, 100)
    wait_until(lambda: agent.json("queues")[0]["used"]["memory"] == booked(agent, job))
    (agent.work / "go").touch()
    assert_unharmed(agent, job)


def test_a_task_grows_in_a_cluster_before_and_after_a_change_of_leader(start_cluster):
    cluster = start_cluster(f"{NODE}[cluster]\nlost-after = {scaled(30):g}s\n", nodes=2)
    wait_all_active(cluster)
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    node.cli("drain", leader.name)
    job = node.submit(*shell(
        f"{shlex.join(hold_memory(100))} & {until_exists('grow')}; "
        f"exec {shlex.join(until_told(MOST - 100))}"))
    wait_grown(node, job, 100)
    size = booked(node, job)
    leader.stop()
    wait_until(lambda: leader_of(cluster, node) is node, "a new leader")
    assert node.json("queues")[0]["used"]["memory"] == size
    (node.work / "grow").touch()
    wait_grown(node, job, MOST)
    (node.work / "go").touch()
    assert_unharmed(node, job)


def test_growth_is_not_taken_for_an_update(start_agent):
    agent = start_agent(NODE)
    job = agent.submit(*hold_memory(100))
    wait_grown(agent, job, 100)
    assert agent.job(job).get("next") is None
    agent.cli("update", job, "--mem", "50M")
    assert agent.job(job)["next"]["request"]["memory"] == 50 * MIB
