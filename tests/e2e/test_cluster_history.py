"""Where a cluster's jobs are kept: the log in etcd, and each node's database."""

import contextlib

import json
import os
import re

import sqlite3
from pathlib import Path

import pytest

from clusters import (Pulse, config, followers_of, leader_of, submit_to, wait_all_active,
                      wait_node_state)
from harness import VarlinkError, wait_until
from tasks import shell, until_exists

PREFIX = "/capsched/capsched/"
MIB = 1 << 20
STORED = sorted((Path(__file__).parent / "databases").glob("etcd-*.json"))


def names_of(node, *arguments):
    return [(job["id"], job["name"]) for job in node.json("jobs", "--all", *arguments)]


def copy_of(node):
    return contextlib.closing(sqlite3.connect(node.state / "cluster-capsched.db"))


def rows_of(node, table):
    with copy_of(node) as database:
        return database.execute(f"SELECT * FROM {table} ORDER BY 1, 2, 3").fetchall()


def churn(node, mebibytes):
    """Runs jobs until that much has gone through the log."""
    for _ in range(2 * mebibytes):
        node.wait_ended(node.submit_raw("true", name="churn", output="/dev/null", environment=[
            "PATH=/bin", *(f"BULK{number}={'x' * (MIB // 10)}" for number in range(5))]))


def test_every_node_keeps_the_whole_history(start_cluster):
    cluster = start_cluster(config(), nodes=2)
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    node.stop()
    for command in ("true", "false"):
        leader.wait_ended(leader.submit("--array", "1-3", command))
    history = leader.json("history")
    node.start()
    leader.stop()
    assert node.json("history") == history and len(history) == 2
    for table in ("jobs", "launches", "tasks", "attempts"):
        assert rows_of(node, table) == rows_of(leader, table) != []


def test_etcd_holds_live_state_only_and_a_node_that_missed_much_can_still_lead(start_cluster):
    cluster = start_cluster(config(cpus=2), nodes=2)
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    kept = leader.submit("--name", "kept", "true")
    leader.wait_ended(kept)
    leader.cli("drain", node.name)
    forgotten = leader.submit("--name", "forgotten", *shell(until_exists("go")))
    wait_until(lambda: len(rows_of(node, "jobs")) == 2, "the node to have both")
    node.stop()

    (leader.work / "go").touch()
    leader.wait_ended(forgotten)
    revived = leader.submit("--name", "revived", "--array", "1-2",
                            *shell("[ $CAPSCHED_TASK_INDEX = 1 ] || [ -e again ] && echo ran"))
    leader.wait_ended(revived)
    running = leader.submit("--name", "running", *shell(until_exists("finish")))
    waiting = leader.submit("--name", "waiting", "--after", running, "true")
    first_revision = cluster.etcd.revision()
    assert cluster.etcd.has_revision(first_revision)
    churn(leader, 26)
    stored = cluster.etcd.keys(PREFIX)
    assert sum(map(len, stored.values())) < 18 * MIB
    assert not any("forgotten" in value for value in stored.values())
    wait_until(lambda: not cluster.etcd.has_revision(first_revision), "etcd to be compacted")

    leader.cli("drain", leader.name)
    (leader.work / "again").touch()
    leader.cli("retry", revived)
    node.start()
    wait_until(lambda: "lacks some of the history" in node.log(), "the node to catch up")
    leader.restart()
    assert leader_of(cluster) is leader, "a whole history goes first"
    leader.stop()
    assert leader_of(cluster, node) is node
    leader.start()

    node.cli("undrain")
    (leader.work / "finish").touch()
    for job in (kept, revived, running, waiting):
        assert node.wait_state(job, "succeeded")
    assert [len(task["attempts"]) for task in node.job(revived)["tasks"]] == [0, 1]
    with pytest.raises(VarlinkError, match="has no job"):
        node.job(forgotten)

    # The manual's remedy.
    assert "lacks some of the history" in node.cli("backup", "lacking").stderr
    assert not leader.cli("backup", "whole").stderr
    node.stop()
    for path in node.state.glob("cluster-capsched.db*"):
        path.unlink()
    (leader.work / "whole").rename(node.state / "cluster-capsched.db")
    leader.stop()
    node.start()
    assert node.job(forgotten)["state"] == "succeeded"


def test_a_leader_whose_copy_is_damaged_gives_way_and_starts_afresh_once_that_is_moved(
        start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (node,) = cluster.nodes
    node.cli("drain")
    job = node.submit("echo", "kept")
    node.stop()
    with copy_of(node) as database:
        database.executescript("UPDATE jobs SET n_waiting = 7")
    node.start()
    refusal = node.cli("jobs", check=False)
    assert refusal.returncode == 1 and "journal" in refusal.stderr
    node.wait_logged("to start from what etcd has")

    other = cluster.add_node()
    other.wait_ended(job)
    node.stop()
    for path in node.state.glob("cluster-capsched.db*"):
        path.unlink()
    node.start()
    other.stop()
    assert node.output(job) == "kept\n"


def test_the_keys_of_a_job_go_when_it_has_ended(start_cluster):
    cluster = start_cluster(config(), nodes=2)
    node = cluster.nodes[0]
    node.cli("wait", node.submit("--array", "1-20", "true"))
    node.cli("run", "true")
    wait_until(lambda: not [key for key in cluster.etcd.keys(PREFIX)
                            if re.search("/(run|job|call|reply)/", key)],
               "the orders, reports and requests to be deleted")


def test_a_batch_that_its_leader_did_not_finish_writing_never_counts(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (node,) = cluster.nodes
    node.wait_ended(node.submit("true"))
    node.stop()
    key, entry = max(cluster.etcd.keys(PREFIX + "log/0").items())
    header = entry.partition("\n")[0].replace('"last":true', '"last":false')
    cluster.etcd.put(f"{PREFIX}log/{int(key.rpartition('/')[2]) + 1:019}",
                     header + '\n["prune",4000000000000000]\n["put","jobs",2,"cut sh')
    node.start()
    node.wait_ended(node.submit("false"))
    other = cluster.add_node()
    wait_all_active(cluster)
    node.stop()
    assert names_of(other) == [(1, "true"), (2, "false")]


def test_a_cluster_whose_etcd_was_emptied_carries_on_from_a_nodes_copy(start_cluster):
    cluster = start_cluster(config(), nodes=2)
    first, second = cluster.nodes
    first.wait_ended(first.submit("true"))
    pulse = Pulse(first.work / "pulse")
    submit_to(cluster, second, "-c", "0.5", *pulse.command)
    for node in cluster.nodes:
        first.cli("drain", node.name)
    waiting = first.submit("-c", "0.5", "echo", "survived")
    wait_until(lambda: all(len(rows_of(node, "jobs")) == 3 for node in cluster.nodes), "the copies")
    for node in cluster.nodes:
        node.stop()
    cluster.etcd.wipe()
    first.start()
    first.cli("undrain")
    first.wait_ended(waiting)
    pulse.wait_beating(2, 30)
    second.start()
    wait_node_state(first, second.name, "decommissioned")
    pulse.assert_no_overlap()
    first.stop()
    assert second.output(waiting) == "survived\n"
    assert names_of(second) == [(1, "true"), (2, "sh"), (3, "echo")]


def test_a_node_tells_a_new_log_from_the_one_it_followed_though_their_numbers_agree(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (first,) = cluster.nodes
    first.cli("drain")
    second = cluster.add_node()
    second.cli("drain")
    second.submit("--name", "old", "true")
    wait_until(lambda: rows_of(second, "jobs"), "the copy")
    for node in (second, first):
        node.stop()
    cluster.etcd.wipe()
    first.start()
    jobs = [(1, "old"), *((first.submit("--name", "new", "true"), "new") for _ in range(10))]
    second.start()
    first.stop()
    assert names_of(second) == jobs


def test_one_users_waiting_jobs_cannot_fill_etcd(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (node,) = cluster.nodes
    failed = node.submit("false")
    node.wait_ended(failed)
    node.cli("drain")
    large = node.submit("true")
    node.stop()
    # Sending this much through etcd would take a minute.
    with copy_of(node) as database, database:
        database.execute("UPDATE launches SET script = ? WHERE job = ?",
                         ["#" * (64 * MIB - MIB // 4), large])
    node.start()
    last = node.submit_raw("script", script="#!/bin/sh\n" + "#" * (MIB // 2))
    for verb in (["submit", "true"], ["retry", failed]):
        refusal = node.cli(*verb, check=False)
        assert refusal.returncode == 1 and "limit of 64M in etcd" in refusal.stderr
    node.cli("cancel", last)
    node.cli("retry", failed)
    node.submit("true")


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.stem)
def test_what_each_release_has_put_in_etcd_is_taken_up_whole(start_cluster, stored):
    cluster = start_cluster(config(), nodes=0)
    for key, value in json.loads(stored.read_text()).items():
        cluster.etcd.put(key, value)
    node = cluster.add_node()
    wait_node_state(node, node.name, "decommissioned")
    assert [(job["name"], job["state"]) for job in node.json("jobs")] == \
        [("array", "waiting"), ("script", "held")]
    if os.geteuid() != 0:
        pytest.skip("the stored jobs are root's")
    node.cli("undrain")
    node.cli("release", 3)
    assert node.wait_ended(3)["exit_code"] == 5
    assert [task["state"] for task in node.job(2)["tasks"]] == \
        ["succeeded", "cancelled", "succeeded"]


def test_what_a_later_release_has_put_in_etcd_is_left_alone(start_cluster):
    cluster = start_cluster(config(), nodes=0)
    cluster.etcd.put(PREFIX + "format", "3")
    node = cluster.add_node()
    wait_until(lambda: "from a later release" in node.log(), "the agent to say why it stays out")
    assert cluster.etcd.keys(PREFIX) == {PREFIX + "format": "3"}
    node.stop()


def test_a_machine_joins_without_losing_its_history(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (founder,) = cluster.nodes
    founder.wait_ended(founder.submit("--name", "shared", "true"))
    node = cluster.add_node(join=False)
    for number in (1, 2, 3, 4):
        node.wait_ended(node.submit("--name", f"own{number}", "echo", number))
    history = node.json("history")
    node.stop()
    node.join(cluster.etcd)
    node.start()
    wait_all_active(cluster)
    assert founder.submit("--name", "new", "true") == 5
    own = [(number, f"own{number}") for number in (1, 2, 3, 4)]
    assert names_of(node) == [own[0], (1, "shared"), *own[1:], (5, "new")]
    assert names_of(founder) == [(1, "shared"), (5, "new")]
    assert all({**job, "before_cluster": True} in node.json("history") for job in history)
    assert [each.json("usage", "--name", "own*", "--by", "total")[0]["attempts"]
            for each in (node, founder)] == [4, 0]
    assert node.cli("logs", 2).stdout == "2\n"
    assert "can only be looked at" in node.cli("retry", 2, check=False).stderr
    assert node.json("show", 1)["name"] == "shared"
    assert node.json("show", 1, "--before-cluster")["name"] == "own1"
    assert node.cli("logs", "-f", 1, "--before-cluster").stdout == "1\n"

    node.wait_ended(5)
    node.cli("drain")
    wait_until(lambda: not cluster.etcd.keys(f"{PREFIX}to/{node.name}/run/"), "its orders to go")
    node.stop()
    node.write_drop_in("20-cluster", "")
    node.start()
    assert names_of(node) == own
    node.stop()
