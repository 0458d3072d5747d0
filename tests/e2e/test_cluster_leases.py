"""etcd revokes leases that have not run out, and a task still never runs in two places."""

import contextlib
import time

import pytest

from clusters import (LOST_AFTER, Pulse, attempts_of, config, leader_of, nodes_of, submit_to,
                      wait_all_active, wait_node_state)
from harness import is_alive, wait_until
from harness.proxy import Proxy

PREFIX = "/capsched/capsched/"


class Scene:
    """A leader, and a node that reaches etcd through a proxy and runs a task."""

    def __init__(self, cluster, proxy, lost_after):
        self.cluster, self.proxy, self.lost_after = cluster, proxy, lost_after
        (self.leader,) = cluster.nodes
        self.node = cluster.add_node(config().replace(f"{LOST_AFTER:g}s", f"{lost_after:g}s"),
                                     start=False)
        self.node.join(cluster.etcd, [proxy.url])
        self.node.start()
        wait_all_active(cluster)
        self.pulse = Pulse(self.leader.work / "pulse")
        self.job = submit_to(cluster, self.node, *self.pulse.command)
        self.pid = self.leader.wait_running(self.job)["pid"]

    def key(self, name):
        return f"{PREFIX}from/{self.node.name}/{name}"

    def outlast_the_new_leaders_patience(self):
        """A new leader gives no node up for lost-after, whatever its leases say."""
        due = time.monotonic() + LOST_AFTER
        wait_until(lambda: time.monotonic() > due, "lost-after to pass", LOST_AFTER + 1)

    def revoke(self, *names):
        for name in names:
            self.cluster.etcd.revoke_lease_of(self.key(name))

    def silence(self, renews_leases=False):
        """Returns a moment at which the node was still in touch."""
        heard = time.time()
        self.proxy.stall(renews_leases)
        self.revoke("alive", "present")
        return heard

    def assert_moved_after(self, heard):
        self.pulse.wait_beating(2)
        self.pulse.assert_no_overlap()
        first, second = self.leader.task(self.job)["attempts"]
        assert first["ended"] < heard + self.lost_after <= second["started"]

    def assert_killed_on_return(self):
        self.proxy.recover()
        wait_until(lambda: not is_alive(self.pid), "the node to kill what is no longer its own")
        self.pulse.assert_no_overlap()


@pytest.fixture
def start_scene(start_cluster, afterwards):
    cluster = start_cluster(config(), nodes=1)
    proxy = afterwards.enter_context(contextlib.closing(Proxy(cluster.etcd.endpoints[0])))
    yield lambda lost_after=LOST_AFTER: Scene(cluster, proxy, lost_after)
    proxy.recover()


def test_a_node_that_is_in_touch_keeps_its_task_whichever_leases_go(start_scene):
    scene = start_scene()
    scene.outlast_the_new_leaders_patience()
    for names in (["alive"], ["present"], ["alive", "present"]):
        before = scene.cluster.etcd.revision()
        scene.revoke(*names)
        wait_until(lambda: scene.cluster.etcd.entries(PREFIX).get(
            scene.key("alive"), {"modified": 0})["modified"] > before, "the node to join again")
        wait_all_active(scene.cluster)
        scene.pulse.wait_beating(1)
        assert attempts_of(scene.leader, scene.job) == [(scene.node.name, None)]


def test_the_task_of_a_silent_node_moves_only_after_lost_after(start_scene):
    scene = start_scene()
    scene.outlast_the_new_leaders_patience()
    heard = scene.silence()
    scene.assert_moved_after(heard)
    scene.assert_killed_on_return()


def test_the_next_leader_waits_too_and_for_the_nodes_own_lost_after(start_scene):
    scene = start_scene(1.5 * LOST_AFTER)
    heard = scene.silence()
    scene.cluster.etcd.revoke_lease_of(PREFIX + "leader")
    wait_until(lambda: "out of its cluster" in scene.leader.log(), "the term to end")
    assert leader_of(scene.cluster) is scene.leader
    scene.assert_moved_after(heard)
    scene.assert_killed_on_return()


def test_renewals_by_a_stalled_member_of_etcd_do_not_hold_off_the_freeze(start_scene):
    scene = start_scene()
    heard = scene.silence(renews_leases=True)
    scene.assert_moved_after(heard)
    scene.assert_killed_on_return()


def test_a_machine_does_not_take_over_a_name_before_lost_after(start_scene):
    scene = start_scene()
    heard = scene.silence()
    twin = scene.cluster.add_node(start=False)
    twin.write_drop_in("10-name", f"[node]\nname = {scene.node.name}\ncpus = 7\n")
    twin.start()
    scene.assert_moved_after(heard)
    wait_until(lambda: nodes_of(scene.leader)[scene.node.name]["capacity"]["cpus"] == 7,
               "the new machine to join")
    twin.stop()
    wait_node_state(scene.leader, scene.node.name, "shutdown")
    scene.revoke("alive")
    scene.cluster.etcd.delete(scene.key("machine"))
    scene.assert_killed_on_return()
