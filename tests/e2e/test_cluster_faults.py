"""Three agents and three members of etcd, each in a network namespace of its own."""

import contextlib
import json
import subprocess
import threading
import time

import pytest

from clusters import (LOST_AFTER, Pulse, attempts_of, config, followers_of, leader_of, nodes_of,
                      submit_to, wait_all_active, wait_node_state)
from harness import VarlinkError, is_alive, scaled, wait_until
from harness.proxy import Proxy
from tasks import shell, until_exists

PREFIX = "/capsched/capsched/"
TWO_QUEUES = """
[defaults]
reclaim-within = {within:g}s
grace = 1s
[queue owner]
capacity = 50%
[queue borrower]
capacity = 50%
"""


class Submitter:
    """Submits through these nodes all along, and keeps the ids that were acknowledged."""

    def __init__(self, *nodes):
        self.nodes = nodes
        self.ledger = nodes[0].work / "ledger"
        self.acknowledged = {}
        self._is_done = threading.Event()
        self._threads = [threading.Thread(target=self._submit, args=[node]) for node in nodes]

    def _submit(self, node):
        for number in range(1 << 30):
            if self._is_done.wait(0.1):
                return
            name = f"{node.name}-{number}"
            try:
                self.acknowledged[name] = node.submit_raw(
                    "sh", "-c", f"echo {name} >>{self.ledger}", name=name, output="/dev/null",
                    resources={"cpus": 0.1})
            except (VarlinkError, OSError, EOFError):
                pass

    def wait_for_more(self):
        before = len(self.acknowledged)
        wait_until(lambda: len(self.acknowledged) >= before + 3, "more jobs to be acknowledged")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._is_done.set()
        for thread in self._threads:
            thread.join()

    def assert_none_lost(self, asked):
        assert len(set(self.acknowledged.values())) == len(self.acknowledged)
        for name, job in self.acknowledged.items():
            asked.wait_ended(job)
            record = asked.job(job)
            assert (record["name"], record["state"]) == (name, "succeeded")
        names = [job["name"] for job in asked.json("jobs", "--all")]
        assert all(names.count(name) == 1 for name in self.acknowledged)
        assert set(self.acknowledged) <= set(self.ledger.read_text().split())


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(config(cpus=2), isolated=True)


def one_task_on_each_node(cluster):
    """Returns their jobs' ids and processes."""
    jobs = [submit_to(cluster, node, "sleep", "1000") for node in cluster.nodes]
    return {job: cluster.nodes[0].wait_running(job)["pid"] for job in jobs}


def assert_undisturbed(asked, tasks):
    for job, pid in tasks.items():
        attempts = asked.task(job)["attempts"]
        assert [(each["pid"], each["ended"]) for each in attempts] == [(pid, None)]
        assert is_alive(pid)


def test_a_share_that_was_lent_across_nodes_comes_back_by_the_deadline(start_cluster):
    within = scaled(3)
    cluster = start_cluster(config(TWO_QUEUES.format(within=within), cpus=2), isolated=True,
                            tls=True)
    first, second, third = cluster.nodes
    borrower = first.submit("-q", "borrower", "--array", "1-6", *shell("trap '' TERM; sleep 1000"))
    assert {first.wait_running(borrower, index)["node"] for index in range(1, 7)} == \
        {"node1", "node2", "node3"}
    assert third.job(borrower)["borrowed_tasks"] == 3

    owner = second.submit("-q", "owner", "--array", "1-3", "sleep", "1000")
    started = [third.wait_running(owner, index) for index in (1, 2, 3)]
    submitted = third.job(owner)["submitted"]
    assert all(0 <= each["deadline_margin"] and each["started"] <= submitted + within
               for each in started)
    assert len({each["node"] for each in started}) > 1
    reasons = [each["reason"] for task in third.job(borrower)["tasks"] for each in task["attempts"]]
    assert sorted(reasons, key=str) == [None] * 3 + ["reclaimed"] * 3


def test_a_successor_schedules_after_the_leader_is_killed_and_no_task_restarts(cluster):
    tasks = one_task_on_each_node(cluster)
    leader, followers = leader_of(cluster), followers_of(cluster)
    with Submitter(*cluster.nodes) as submitter:
        leader.kill()
        killed = time.time()
        job = followers[0].submit("-c", "0.1", "true")
        assert followers[1].wait_ended(job)["started"] - killed < scaled(10)
        assert leader_of(cluster, followers[0]) in followers
        leader.start()
        wait_all_active(cluster)
        submitter.wait_for_more()
    submitter.assert_none_lost(leader)
    assert_undisturbed(leader, tasks)
    ran = submitter.ledger.read_text().split()
    assert len(ran) == len(set(ran))


def test_a_claim_keeps_its_deadline_under_the_next_leader(start_cluster):
    cluster = start_cluster(config(TWO_QUEUES.format(within=1000)))
    leader, (follower, _) = leader_of(cluster), followers_of(cluster)
    borrower = follower.submit("-q", "borrower", "--array", "1-3", "sleep", "1000")
    for index in (1, 2, 3):
        follower.wait_running(borrower, index)
    owner = follower.submit("-q", "owner", "sleep", "1000")
    before = wait_until(lambda: follower.call("Why", id=owner)["deadline"], "a claim")
    follower.job(owner)  # answered once the claim is saved
    wait_until(lambda: time.time() > before - 999, "a new deadline to be told from the old")
    leader.restart()
    assert leader_of(cluster) is not leader
    assert follower.call("Why", id=owner)["deadline"] == pytest.approx(before, abs=0.3)


@pytest.mark.parametrize("victim", ["follower", "leader", "dead agent"])
def test_the_tasks_of_a_node_that_is_cut_off_move_and_never_overlap(cluster, victim):
    cut_off = leader_of(cluster) if victim == "leader" else followers_of(cluster)[0]
    other = next(node for node in cluster.nodes if node is not cut_off)
    moving, staying = Pulse(other.work / "moving"), Pulse(other.work / "staying")
    moved = submit_to(cluster, cut_off, *moving.command)
    stayed = submit_to(cluster, cut_off, "--on-reclaim", "cancel", "-c", "0.5", *staying.command)
    old_pid = other.wait_running(moved)["pid"]
    moving.wait_beating(1)

    with Submitter(*cluster.nodes) as submitter:
        cluster.partition(cut_off)
        if victim == "dead agent":
            cut_off.kill()
        wait_node_state(other, cut_off.name, "lost")
        moving.wait_beating(2)
        assert is_alive(old_pid), "it is frozen, not killed"
        staying.wait_beating(1)

        cluster.heal()
        if victim == "dead agent":
            cut_off.start()
        wait_node_state(other, cut_off.name, "active")
        wait_until(lambda: not is_alive(old_pid), "the node to kill what is no longer its own")
        submitter.wait_for_more()
    moving.wait_beating(2)
    moving.assert_no_overlap()
    (first, second) = attempts_of(other, moved)
    assert first == (cut_off.name, "node-lost") and second[0] != cut_off.name
    staying.wait_beating(1)
    assert attempts_of(other, stayed) == [(cut_off.name, None)]
    submitter.assert_none_lost(other)


def test_a_leader_that_was_paused_changes_nothing_when_it_wakes(cluster):
    tasks = one_task_on_each_node(cluster)
    old, (first, second) = leader_of(cluster), followers_of(cluster)
    old_term = cluster.etcd.entries(PREFIX + "leader")[PREFIX + "leader"]["created"]
    with Submitter(first, second) as submitter:
        old.pause()
        successor = leader_of(cluster, first)
        assert successor is not old
        submitter.wait_for_more()
        old.resume()
        wait_all_active(cluster)
        submitter.wait_for_more()
    terms = [json.loads(entry.partition("\n")[0])["term"]
             for _, entry in sorted(cluster.etcd.keys(PREFIX + "log/0").items())]
    assert terms == sorted(terms) and terms[0] == old_term < terms[-1]
    assert leader_of(cluster, old) is successor
    assert_undisturbed(old, tasks)
    submitter.assert_none_lost(old)


@pytest.fixture
def delayed(start_cluster, afterwards):
    """A cluster whose leader reaches etcd through a proxy."""
    cluster = start_cluster(config(), nodes=0)
    proxy = afterwards.enter_context(contextlib.closing(Proxy(cluster.etcd.endpoints[0])))
    leader = cluster.add_node(start=False)
    leader.join(cluster.etcd, [proxy.url])
    leader.start()
    assert leader_of(cluster) is leader
    cluster.add_node()
    wait_all_active(cluster)
    return cluster, proxy


def test_etcd_refuses_the_write_of_a_leader_that_was_paused_as_it_sent_it(delayed):
    cluster, proxy = delayed
    old, other = cluster.nodes
    proxy.hold_request_for(PREFIX + "log/0")
    submission = old.popen("submit", "--name", "late", "true")
    wait_until(proxy.is_holding, "the leader to write the job")
    old.pause()
    assert leader_of(cluster, other) is other
    log = cluster.etcd.entries(PREFIX + "log/")

    answer = proxy.release()
    assert "header" in answer and not answer.get("succeeded")
    assert all("late" not in entry["value"].partition("\n")[2]
               for entry in cluster.etcd.entries(PREFIX + "log/").values())
    assert log.items() <= cluster.etcd.entries(PREFIX + "log/").items()

    old.resume()
    job = int(submission.communicate(timeout=scaled(30))[0])
    assert [(each["id"], each["name"]) for each in other.json("jobs", "--all")] == [(job, "late")]


def test_a_write_whose_answer_is_lost_counts_once_and_costs_no_leader(delayed):
    cluster, proxy = delayed
    leader, other = cluster.nodes
    proxy.hold_request_for(PREFIX + "log/0")
    submission = other.popen("submit", "true")
    wait_until(proxy.is_holding, "the leader to write the job")
    assert proxy.release(lose_answer=True)["succeeded"]
    job = int(submission.communicate(timeout=scaled(30))[0])
    assert other.wait_ended(job)["exit_code"] == 0
    assert [each["id"] for each in other.json("jobs", "--all")] == [job]
    assert "out of its cluster" not in leader.log()


def test_watches_that_resume_after_a_compaction_cost_no_leader_and_no_task(delayed):
    cluster, proxy = delayed
    leader, other = cluster.nodes
    tasks = one_task_on_each_node(cluster)
    cluster.etcd.put("elsewhere", "")
    cluster.etcd.put("elsewhere", "later than all that the agents watch")
    cluster.etcd.compact()
    proxy.drop_connections()
    job = tasks.popitem()[0]
    leader.cli("cancel", "--now", job)
    for node in cluster.nodes:
        assert node.wait_ended(node.submit("true"))["exit_code"] == 0
    assert_undisturbed(other, tasks)
    assert "out of its cluster" not in leader.log()


def test_the_loss_of_a_member_of_etcd_disturbs_nothing(cluster):
    tasks = one_task_on_each_node(cluster)
    with Submitter(*cluster.nodes) as submitter:
        member = cluster.etcd.leader()
        member.kill()
        for node in cluster.nodes:
            assert node.wait_ended(node.submit("-c", "0.1", "true"))["exit_code"] == 0
        cluster.etcd.start()
        cluster.partition(cluster.etcd.leader())
        for node in cluster.nodes:
            assert node.wait_ended(node.submit("-c", "0.1", "true"))["exit_code"] == 0
        submitter.wait_for_more()
    assert_undisturbed(cluster.nodes[0], tasks)
    submitter.assert_none_lost(cluster.nodes[0])


def test_an_outage_of_etcd_pauses_tasks_and_their_time_limits_and_loses_no_job(cluster):
    first, second, third = cluster.nodes
    paused, running = Pulse(first.work / "paused"), Pulse(first.work / "running")
    limit = LOST_AFTER + scaled(5)
    limited = first.submit("--time", f"{limit:g}s", *paused.command)
    unfenced = second.submit("--on-reclaim", "cancel", *running.command)
    finishing = third.submit("--on-reclaim", "cancel", *shell(until_exists("go")))
    started = first.wait_running(limited)["started"]
    for job in (unfenced, finishing):
        first.wait_running(job)
    waiter = third.popen("wait", finishing)
    watcher = second.popen("queues", "--watch", "--json")
    assert watcher.stdout.readline()

    with Submitter(*cluster.nodes) as submitter:
        cluster.etcd.kill()
        (third.work / "go").touch()
        refusal = first.cli("submit", "true", check=False)
        assert refusal.returncode == 1
        assert "cannot reach its cluster in etcd" in refusal.stderr and "http://" in refusal.stderr
        wait_until(lambda: time.time() > started + limit + 1, "its time limit, had it run", limit)
        n_beats = len(paused.beats())
        running.wait_beating(1, 10)
        assert len(paused.beats()) == n_beats

        cluster.etcd.start()
        paused.wait_beating(1)
        wait_all_active(cluster)
        submitter.wait_for_more()
    assert waiter.wait(scaled(30)) == 0
    assert "cannot reach its cluster" in watcher.stderr.readline() and watcher.poll() is None
    assert first.wait_ended(limited)["reason"] == "timeout"
    assert len(attempts_of(first, limited)) == 1
    assert [reason for _, reason in attempts_of(first, unfenced)] == [None]
    wait_until(lambda: any("has frozen the tasks" in node.log() for node in cluster.nodes),
               "a node to say that it has frozen its tasks")
    submitter.assert_none_lost(first)


def test_a_rolling_restart_ends_no_task_and_sets_off_no_reclaim(start_cluster):
    # Each queue has all of its guarantee, and more that waits. Without one node's CPUs, one of
    # them would be over its share.
    queues = TWO_QUEUES.format(within=0) + "[queue default]\ncapacity = 0%\n"
    cluster = start_cluster(config(queues.replace("50%", "45%"), cpus=2), isolated=True)
    first = cluster.nodes[0]
    tasks = {}
    for queue in ("owner", "borrower"):
        for _ in range(3):
            job = first.submit("-q", queue, "-c", "0.9", "sleep", "1000")
            tasks[job] = first.wait_running(job)["pid"]
    waiting = [first.submit("-q", queue, "-c", "0.9", "sleep", "1000")
               for queue in ("owner", "borrower")]
    attached = first.popen("run", "-c", "0.05", *shell(f"echo up; {until_exists('go')}; echo down"),
                           stderr=subprocess.DEVNULL)
    assert attached.stdout.readline() == "up\n"

    with Submitter(*cluster.nodes) as submitter:
        for node, other in zip(cluster.nodes, cluster.nodes[1:] + [first]):
            node.stop()
            wait_node_state(other, node.name, "shutdown")
            node.start()
            wait_all_active(cluster)
            submitter.wait_for_more()
    assert_undisturbed(first, tasks)
    assert [first.job(job)["state"] for job in waiting] == ["waiting"] * 2
    (first.work / "go").touch()
    assert attached.communicate(timeout=scaled(30))[0] == "down\n" and attached.returncode == 0
    submitter.assert_none_lost(first)
    assert not nodes_of(first)[first.name]["config_differs"]
