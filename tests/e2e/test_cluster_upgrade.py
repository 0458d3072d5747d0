"""The last release and today's build in one cluster."""

import contextlib
import json
import sqlite3

import pytest

from clusters import (Pulse, attempts_of, config, leader_of, nodes_of, submit_to, wait_all_active,
                      wait_node_state)
from harness import is_alive, wait_until
from tasks import shell, until_exists

PREFIX = "/capsched/capsched/"
POLICY = "[queue default]\ncapacity = 60%\ngrace = 2s\n[queue other]\n[user ann]\nweight = 2\n"


def form(start_cluster, *releases):
    """The first leads."""
    cluster = start_cluster(config(POLICY, cpus=2), nodes=0)
    for programs in releases:
        cluster.add_node(programs=programs)
        wait_all_active(cluster)
    return cluster


def upgrade(cluster, node, programs):
    node.stop()
    node.programs = programs
    node.start()
    wait_all_active(cluster)


def assert_no_complaint(cluster):
    assert not any(each["config_differs"] for each in nodes_of(cluster.nodes[0]).values())
    for node in cluster.nodes:
        assert "differs" not in node.log() and "Cannot keep this node's copy" not in node.log()


def select(node, query):
    with contextlib.closing(sqlite3.connect(node.state / "cluster-capsched.db")) as database:
        return database.execute(query).fetchall()


def append_to_log(cluster, *lines):
    """As a leader would. No agent may be running."""
    key, entry = max(cluster.etcd.keys(PREFIX + "log/0").items())
    header = {**json.loads(entry.partition("\n")[0]), "snapshot": False, "first": True}
    cluster.etcd.put(f"{PREFIX}log/{int(key.rpartition('/')[2]) + 1:019}",
                     "".join(json.dumps(line) + "\n" for line in (header, *lines)))


@pytest.mark.parametrize("leads", ["previous", "today"])
def test_jobs_from_either_release_run_on_either(start_cluster, programs, previous_programs, leads):
    releases = (previous_programs, programs) if leads == "previous" else \
        (programs, previous_programs)
    cluster = form(start_cluster, *releases)
    leader, follower = cluster.nodes
    for typed_on in cluster.nodes:
        script = typed_on.work / "script"
        script.write_text("#!/bin/sh\necho $1 $CAPSCHED_TASK_ID\nexit 3\n")
        script.chmod(0o755)
        for runs_on in cluster.nodes:
            other = follower if runs_on is leader else leader
            typed_on.cli("drain", other.name)
            job = typed_on.submit("--array", "2-4:2", "--retries", "1", script, "hello")
            assert typed_on.cli("wait", job, check=False).returncode == 3
            assert attempts_of(typed_on, job, 4) == [(runs_on.name, "exited")] * 2
            assert typed_on.cli("logs", f"{job}.4").stdout.count("hello") == 2
            typed_on.cli("undrain", other.name)
        assert typed_on.cli("run", "cat", input="through").stdout == "through"

    pulse = Pulse(leader.work / "pulse")
    running = submit_to(cluster, follower, *pulse.command)
    waiting = leader.submit("--after-any", running, "true")
    for node in cluster.nodes:
        for verb in (f"suspend {running}", f"resume {running}", f"hold {waiting}",
                     f"update {waiting} --name renamed", f"release {waiting}", f"why {waiting}",
                     f"show {running}", "jobs", "history", "usage", "queues", "nodes", "metrics",
                     "reload"):
            node.cli(*verb.split())
        pulse.wait_beating(1)
    follower.cli("cancel", running)
    assert follower.wait_ended(running)["reason"] == "cancelled"
    assert follower.wait_ended(waiting)["exit_code"] == 0
    assert_no_complaint(cluster)

    history = [(job["id"], job["state"]) for job in leader.json("history")]
    leader.stop()
    assert [(job["id"], job["state"]) for job in follower.json("history")] == history


def test_a_rolling_upgrade_disturbs_no_job(start_cluster, programs, previous_programs):
    cluster = form(start_cluster, *[previous_programs] * 3)
    first = cluster.nodes[0]
    command = shell(f"echo begun; {until_exists(first.work / 'go')}; echo done; exit 5")
    running = [submit_to(cluster, node, *command) for node in cluster.nodes]
    pids = [first.wait_running(job)["pid"] for job in running]
    waiting = first.submit("--after-any", running[0], "--array", "1-3", "true")
    held = first.submit("--after-any", running[0], "true")
    first.cli("hold", held)

    for node in cluster.nodes:
        upgrade(cluster, node, programs)
        for each in cluster.nodes:
            assert each.wait_ended(each.submit("true"))["exit_code"] == 0
        assert [node.wait_running(job)["pid"] for job in running] == pids
        assert all(map(is_alive, pids))
        assert_no_complaint(cluster)

    (first.work / "go").touch()
    for job, node in zip(running, cluster.nodes):
        assert first.wait_ended(job)["exit_code"] == 5
        assert attempts_of(first, job) == [(node.name, "exited")]
        assert first.output(job) == "begun\ndone\n"
    first.cli("wait", waiting)
    assert first.job(held)["state"] == "held"
    first.cli("release", held)
    first.cli("wait", held)
    history = first.json("history")
    assert len(history) == 14
    leader_of(cluster).restart()
    assert first.json("history") == history


def test_an_upgraded_copy_gets_back_the_columns_that_it_lacked(start_cluster, programs,
                                                               previous_programs):
    cluster = form(start_cluster, programs, previous_programs)
    leader, follower = cluster.nodes
    leader.wait_ended(leader.submit("--time", "1h", "true"))
    for node in cluster.nodes:
        leader.cli("drain", node.name)
    leader.cli("hold", leader.submit("true"))
    wait_until(lambda: select(follower, "SELECT id FROM jobs WHERE state = 'held'"), "the copy")
    follower.stop()
    follower.programs = programs
    follower.start()
    wait_node_state(follower, follower.name, "decommissioned")
    leader.stop()
    assert [job["state"] for job in follower.json("jobs", "--all")] == ["succeeded", "held"]
    assert select(follower, "SELECT id FROM jobs WHERE held_by > 0") == [(2,)]
    for table in ("jobs", "launches", "tasks", "attempts"):
        assert select(follower, f"SELECT * FROM {table}") == \
            select(leader, f"SELECT * FROM {table}")


def test_a_list_of_indices_waits_for_the_last_upgrade_and_then_keeps_old_agents_out(
        start_cluster, programs, previous_programs):
    cluster = form(start_cluster, previous_programs, programs)
    old, new = cluster.nodes
    arguments = ("submit", "--array", "1,6-7,12", "true")
    refusal = new.cli(*arguments, check=False)
    assert refusal.returncode != 0 and "leader has an earlier release" in refusal.stderr

    old.restart()
    wait_all_active(cluster)
    assert leader_of(cluster) is new
    refusal = new.cli(*arguments, check=False)
    assert refusal.returncode != 0 and f"node {old.name}" in refusal.stderr
    assert new.json("jobs", "--all") == []
    regular = new.submit("--array", "1,3,5", "true")
    new.cli("wait", regular)
    assert new.job(regular)["on_reclaim"] == "requeue"

    upgrade(cluster, old, programs)
    job = int(new.cli(*arguments).stdout)
    new.cli("wait", job)
    assert new.job(job)["on_reclaim"] == "auto"
    new.stop()
    assert [task["index"] for task in old.job(job)["tasks"]] == [1, 6, 7, 12]
    late = cluster.add_node(programs=previous_programs)
    wait_until(lambda: "upgrade this node" in late.log(), "the old agent to say why it stays out")
    assert late.name not in nodes_of(old)
    late.stop()


def test_a_table_and_a_column_of_a_later_release_are_passed_over(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (node,) = cluster.nodes
    node.wait_ended(node.submit("--name", "before", "true"))
    node.stop()
    (job,) = select(node, "SELECT * FROM jobs")
    row = next(json.loads(line) for entry in reversed(cluster.etcd.keys(PREFIX + "log/0").values())
               for line in reversed(entry.splitlines()) if line.startswith('["put","jobs"'))
    assert len(row) == 2 + len(job)
    row[3] = "after"
    append_to_log(cluster, ["put", "events", 1, "started"], ["delete", "events", 1],
                  [*row, "a new column"])
    node.start()
    assert node.job(1)["name"] == "after"
    assert node.wait_ended(node.submit("true"))["exit_code"] == 0


def test_plain_http_stops_an_upgraded_agent_until_it_is_allowed(start_cluster, programs,
                                                                previous_programs):
    cluster = start_cluster("", nodes=0)
    node = cluster.add_node(programs=previous_programs, start=False)
    node.write_drop_in("20-cluster", f"[cluster]\netcd = {cluster.etcd.endpoints[0]}\n")
    node.start()
    job = node.submit("sleep", "1000")
    pid = node.wait_running(job)["pid"]
    node.stop()
    node.programs = programs
    node.launch()
    assert node.wait_exit() != 0
    assert "has no TLS" in node.log() and "allow-plain-http = yes" in node.log()
    node.join(cluster.etcd)
    node.start()
    wait_node_state(node, node.name, "active")
    assert node.wait_running(job)["pid"] == pid and is_alive(pid)
