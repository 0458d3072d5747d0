"""Machines that join a cluster with their jobs, and nodes that are removed."""

import signal

import pytest

from borrowing import require_crash_points
from clusters import (Pulse, attempts_of, config, followers_of, leader_of, nodes_of, submit_to,
                      wait_all_active, wait_node_state)
from harness import scaled, wait_until
from tasks import shell, until_exists

PREFIX = "/capsched/capsched/"


def join(cluster, node):
    """Returns once it has joined or stays alone, since the command's calls wait for either."""
    node.stop()
    node.join(cluster.etcd)
    node.start()
    node.cli("nodes")


def states_of(node):
    return [(job["id"], job["name"], job["state"]) for job in node.json("jobs", "--all")]


def problems_of(node):
    return {each["name"]: each["message"] for each in node.call("GetHealth")["problems"]}


def refusal(node, *arguments):
    result = node.cli(*arguments, check=False)
    assert result.returncode == 1
    return result.stderr


def test_a_machine_founds_a_cluster_with_its_jobs_and_their_tasks_run_on(start_cluster):
    cluster = start_cluster(config(cpus=2), nodes=0)
    node = cluster.add_node(join=False)
    node.wait_ended(node.submit("--name", "ended", "true"))
    attached = node.popen("run", "--name", "attached", *shell(until_exists("go") + "; exit 7"))
    wait_until(lambda: len(states_of(node)) == 2, "the attached job")
    array = node.submit("--name", "array", "--array", "1-2", "--time", "1h",
                        *shell(until_exists("go") + "; echo ran"))
    last = node.submit("--name", "last", "--after", array, "true")
    attempts = [node.wait_running(2), node.wait_running(array, 1)]
    before = states_of(node)
    waiter = node.popen("wait", last)

    join(cluster, node)
    wait_all_active(cluster)
    assert states_of(node) == before
    for job, attempt in zip((2, array), attempts):
        assert all(node.wait_running(job)[key] == attempt[key]
                   for key in ("pid", "started", "time_limit"))
    other = cluster.add_node()
    assert other.wait_running(array, 2)["node"] == other.name
    assert states_of(other) == before[1:]
    (node.work / "go").touch()
    assert [each.wait(scaled(30)) for each in (attached, waiter)] == [7, 0]
    assert attempts_of(other, array, 1) == [(node.name, "exited")]
    assert other.output(array, 1) == "ran\n"
    assert other.submit("true") == last + 1
    assert "jobs.db" in node.cli("backup", "backup.db").stderr


def test_a_machine_whose_ids_are_taken_joins_when_no_task_runs_and_they_are_changed(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (founder,) = cluster.nodes
    blocker = founder.submit("--name", "shared", "sleep", "1000")
    pid = founder.wait_running(blocker)["pid"]
    node = cluster.add_node(join=False)
    array = node.submit("--name", "array", "--array", "1-2",
                        *shell(until_exists("go") + "; echo $CAPSCHED_TASK_INDEX"))
    node.wait_running(array, 1)
    after = node.submit("--name", "after", "--after", array, "true")
    moved = node.submit("--name", "moved", "--after", after, "true")
    node.cli("update", moved, "--after", f"{array}.2")
    waiter = node.popen("wait", array)

    join(cluster, node)
    assert f"job {array} cannot get a new one while it runs" in problems_of(node)["not-joined"]
    assert "has jobs" in refusal(node, "restore", node.config_file)
    node.cli("drain")
    (node.work / "go").touch()
    wait_until(lambda: len(states_of(founder)) == 4, "the cluster to have the jobs")
    assert f"job {array} is now job {array + 1000}" in \
        waiter.communicate(timeout=scaled(30))[1]
    assert states_of(node) == states_of(founder) == [
        (blocker, "shared", "running"), (array + 1000, "array", "waiting"),
        (after + 1000, "after", "waiting"), (moved + 1000, "moved", "waiting")]
    assert [founder.call("Why", id=job + 1000)["reason"] for job in (after, moved)] == \
        ["dependency"] * 2
    wait_node_state(founder, node.name, "decommissioned")
    node.cli("undrain")
    node.cli("wait", array + 1000, after + 1000, moved + 1000)
    assert [founder.output(array + 1000, index) for index in (1, 2)] == ["1\n", "2\n"]
    assert founder.wait_running(blocker)["pid"] == pid


def test_new_ids_keep_output_files_and_pass_over_the_ids_of_ended_jobs(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (founder,) = cluster.nodes
    founder.submit("--hold", "true")
    node = cluster.add_node(join=False)
    requeued = node.submit("-o", "out-%i", *shell("echo first; touch wrote; exec sleep 1000"))
    wait_until((node.work / "wrote").exists, "the first attempt to write")
    node.cli("hold", dependent := node.submit("--after", requeued, "true"))
    node.cli("cancel", ended := node.submit("--hold", "true"))
    node.cli("update", dependent, "--after", requeued, "--after-any", ended)
    founder.cli("drain")
    node.cli("drain", "--timeout", "0", "--wait")

    join(cluster, node)
    assert founder.output(requeued + 1000).startswith("first\n")
    assert founder.submit("--hold", "true") == ended + 1001


def test_a_machine_tries_to_join_again_only_when_nothing_is_in_the_way(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (founder,) = cluster.nodes
    founder.submit("--hold", "true")
    node = cluster.add_node(join=False)
    node.submit("--hold", "true")
    node.cli("backup", "backup.db")
    node.wait_running(node.submit(*shell(until_exists("go"))))
    node.stop()
    for path in node.state.glob("jobs.db*"):
        path.unlink()
    node.start()
    node.cli("restore", "backup.db")  # so the node is drained, and its task is not in the books

    join(cluster, node)
    wait_until(lambda: "does not know" in problems_of(node)["not-joined"], "the task to be named")
    attached = node.popen("run", "true")
    wait_until(lambda: len(states_of(node)) == 2, "the attached job")
    (node.work / "go").touch()
    wait_until(lambda: "`capsched run` waits" in problems_of(node)["not-joined"], "it to be named")
    node.wait_logged("runs alone")
    assert node.log().count("runs alone") == 1
    node.cli("cancel", states_of(node)[-1][0])
    attached.wait(scaled(30))
    wait_until(lambda: len(states_of(founder)) == 2, "the cluster to have the held job")


def test_a_machine_that_may_not_lead_works_alone_until_its_jobs_have_ended(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    node = cluster.add_node(config(cluster="may-lead = no"), join=False)
    job = node.submit("--hold", "true")
    join(cluster, node)
    assert "may-lead = yes" in problems_of(node)["not-joined"]
    node.cli("release", job)
    wait_node_state(cluster.nodes[0], node.name, "active")
    assert states_of(node) == [(job, "true", "succeeded")]


@pytest.mark.crash
def test_a_join_outlasts_a_crash_at_any_point_and_its_tasks_are_fenced(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (founder,) = cluster.nodes
    require_crash_points(founder)
    node = cluster.add_node(join=False)
    pulse = Pulse(node.work / "pulse")
    running = node.submit("--name", "running", *pulse.command)
    held = node.submit("--name", "held", "--hold", "true")
    pid = node.wait_running(running)["pid"]
    node.stop()
    for point in ("handover-fenced", "handover-sent", "handover-deleted"):
        node.join(cluster.etcd)
        node.launch({"CAPSCHED_CRASH_AT": point})
        assert node.wait_exit() == -signal.SIGKILL
        node.write_drop_in("20-cluster", "[cluster]\n")
        node.launch()
        assert node.wait_exit() == 1 and node.log().endswith("/joining.\n")
        cluster.etcd.delete(PREFIX + "handover")  # sooner than its lease would
    node.join(cluster.etcd)
    node.start()
    wait_all_active(cluster)
    assert states_of(node) == [(running, "running", "running"), (held, "held", "held")]
    assert founder.wait_running(running)["pid"] == pid
    pulse.wait_beating(1)

    node.kill()
    pulse.wait_beating(2)
    node.start()
    pulse.assert_no_overlap()


def test_a_machine_with_jobs_stays_alone_beside_the_last_release(start_cluster, programs,
                                                                 previous_programs):
    cluster = start_cluster(config(), nodes=0)
    old = cluster.add_node(programs=previous_programs)
    wait_all_active(cluster)
    node = cluster.add_node(join=False, programs=previous_programs)
    job = node.submit(*shell(until_exists("go")))
    pid = node.wait_running(job)["pid"]
    node.programs = programs
    join(cluster, node)
    assert f"node {old.name} has an earlier release" in problems_of(node)["not-joined"]

    old.programs = programs
    old.restart()
    wait_node_state(old, old.name, "active")
    join(cluster, node)
    assert old.wait_running(job)["pid"] == pid
    (node.work / "go").touch()
    assert old.wait_ended(job)["exit_code"] == 0


def test_a_machine_stays_alone_until_a_job_that_is_too_large_has_ended(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    node = cluster.add_node(join=False)
    job = node.submit_raw("script", script="#!/bin/sh\n" + "#" * 900000, hold=True)
    join(cluster, node)
    assert f"job {job} are above a cluster's limit" in problems_of(node)["not-joined"]
    node.cli("release", job)
    wait_node_state(cluster.nodes[0], node.name, "active")
    assert states_of(node) == [(job, "script", "succeeded")]


def test_a_node_is_removed_once_it_is_stopped_or_lost_and_has_no_tasks(start_cluster):
    cluster = start_cluster(config(), nodes=3)
    leader, (stopped, lost) = leader_of(cluster), followers_of(cluster)
    kept = submit_to(cluster, lost, "--on-reclaim", "cancel", "sleep", "1000")
    assert "There is no node" in refusal(leader, "remove-node", "nowhere")
    assert "is running" in refusal(leader, "remove-node", stopped.name)
    lost.kill()
    leader.cli("drain", stopped.name)
    stopped.stop()
    wait_until(lambda: "was stopped" in nodes_of(leader)[stopped.name]["message"] and
               not cluster.etcd.keys(f"{PREFIX}from/{stopped.name}/present"), "it to have stopped")
    leader.cli("remove-node", stopped.name)

    wait_node_state(leader, lost.name, "lost")
    assert "still has tasks" in refusal(leader, "remove-node", lost.name)
    leader.cli("drain", lost.name, "--timeout", "0", "--wait")
    leader.cli("remove-node", lost.name)
    assert list(nodes_of(leader)) == [leader.name]
    wait_until(lambda: not [key for key in cluster.etcd.keys(PREFIX)
                            if f"/{stopped.name}/" in key or f"/{lost.name}/" in key],
               "their keys to go")
    assert attempts_of(leader, kept)[0][0] == lost.name
    leader.restart()
    assert [each["name"] for each in leader.json("nodes")] == [leader.name]
    stopped.start()
    lost.start()
    wait_all_active(cluster)
