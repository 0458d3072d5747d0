"""GetHistory: what each queue had, through restarts, upgrades and changes of leader."""

import contextlib
import sqlite3
import time

import pytest

from borrowing import FOREVER
from clusters import config, followers_of, leader_of, wait_all_active
from harness import VarlinkError, wait_until

QUEUES = ("[defaults]\nreclaim-within = 0\n"
          "[queue owner]\ncapacity = 100%\n[queue default]\ncapacity = 0%\n")
# Samples are saved with recent use, which this makes every second.
SAVED_OFTEN = "[scheduler]\nhalf-life = 1m\n"
DAY = 86400


def history(client, seconds=600, **parameters):
    answer = client.call("GetHistory", since=time.time() - seconds, **parameters)
    return {queue["path"]: queue for queue in answer["queues"]}


def cpu_seconds(queue, curve):
    return sum((average or 0) * seconds
               for average, seconds in zip(queue[curve]["cpus"], queue["recorded"]))


def open_database(agent, name="jobs.db"):
    return contextlib.closing(sqlite3.connect(agent.state / name))


def stored_until(node):
    with open_database(node, "cluster-capsched.db") as database:
        return database.execute("SELECT max(ended) / 1e6 FROM samples").fetchone()[0] or 0


def test_use_and_reclaims_are_counted_once_in_every_range_also_after_a_restart(start_agent):
    agent = start_agent(QUEUES + SAVED_OFTEN)
    began = time.time()
    agent.wait_running(agent.submit("-c", 2, "--on-reclaim", "cancel", *FOREVER))
    agent.wait_running(agent.submit("-c", 2, "--on-reclaim", "suspend", *FOREVER))
    agent.wait_ended(agent.submit("-q", "owner", "-c", 4, "--mem", "64M", "sleep", "1.2"))
    agent.cancel_all()
    most = 4 * (time.time() - began)
    used = cpu_seconds(history(agent)["owner"], "used")
    assert 4 * 1.2 <= used <= most

    for restarts in (False, True):
        if restarts:
            agent.restart()
        for seconds in (600, 3600, DAY, 7 * DAY, 90 * DAY):
            whole, default, owner = history(agent, seconds).values()
            assert cpu_seconds(owner, "used") == pytest.approx(used, abs=0.01)
            assert cpu_seconds(default, "borrowed") == cpu_seconds(default, "used") > 0
            assert cpu_seconds(whole, "used") == \
                pytest.approx(used + cpu_seconds(default, "used"), abs=0.01)
            assert cpu_seconds(owner, "guaranteed") == \
                pytest.approx(4 * sum(owner["recorded"]), abs=0.01)
            assert [(sum(queue["reclaims"]), sum(queue["suspensions"]))
                    for queue in (whole, default, owner)] == [(1, 1), (1, 1), (0, 0)]
    assert list(history(agent, queue="owner")) == ["owner"]


def test_time_without_an_agent_is_not_on_record_though_a_task_ran(start_agent):
    began = time.time()
    agent = start_agent(QUEUES)
    agent.wait_running(agent.submit(*FOREVER))
    agent.stop()
    stopped = time.time()
    wait_until(lambda: time.time() > stopped + 1, "a second without an agent")
    agent.start()
    default = history(agent)["default"]
    assert 0 < cpu_seconds(default, "used") < sum(default["recorded"]) < time.time() - began - 1


def test_what_the_last_release_ran_is_a_gap_and_not_idle_time(start_agent, programs,
                                                              previous_programs):
    agent = start_agent(start=False)
    agent.programs = previous_programs
    agent.start()
    agent.wait_ended(agent.submit("true"))
    running = agent.submit("-c", 2, *FOREVER)
    agent.wait_running(running)
    agent.stop()
    agent.programs = programs
    upgraded = time.time()
    agent.start()
    assert [event["kind"] for event in agent.job(1)["timeline"]] == \
        ["submitted", "started", "ended"]
    default = history(agent, 3600)["default"]
    assert 0 < sum(default["recorded"]) < time.time() - upgraded
    assert set(default["used"]["cpus"]) == {None, 2}


@pytest.mark.parametrize("kept, steps_left", [("90d", 1), ("unlimited", 2)])
def test_old_samples_are_thinned_and_then_deleted(start_agent, kept, steps_left):
    agent = start_agent(f"[scheduler]\nkeep-history = {kept}\n")
    agent.stop()
    midnight = time.time() // DAY * DAY
    with open_database(agent) as database, database:
        database.executemany(
            "INSERT INTO samples (step, queue, started, ended, used_cpus)"
            " VALUES (?, 'gone', ?, ?, ?)",
            [(step * 10**6, int(start * 1e6), int((start + 2 * DAY) * 1e6), 3000 * 2 * DAY)
             for step in (10, 60, 600, 3600, 21600)
             for start in (midnight - 100 * DAY, midnight - 20 * DAY)])
    agent.start()
    averages = history(agent, 90 * DAY)["gone"]["used"]["cpus"]
    assert [average for average in averages if average is not None] == [3] * 4
    assert "gone" not in history(agent, 7 * DAY)
    with open_database(agent) as database:
        assert database.execute("SELECT step FROM samples WHERE queue = 'gone'").fetchall() == \
            [(21600 * 10**6,)] * steps_left


def test_asking_an_idle_agent_writes_nothing(start_agent):
    agent = start_agent(SAVED_OFTEN)
    first = sum(history(agent)["default"]["recorded"])
    with open_database(agent) as database:
        version = database.execute("PRAGMA data_version").fetchone()
        wait_until(lambda: sum(history(agent)["default"]["recorded"]) > first + 1.5, "idle time")
        assert database.execute("PRAGMA data_version").fetchone() == version
    with pytest.raises(VarlinkError, match="must be before"):
        agent.call("GetHistory", since=10, until=10)


def test_every_node_gives_the_history_and_a_new_leader_keeps_it(start_cluster):
    cluster = start_cluster(config(SAVED_OFTEN), nodes=2)
    leader, (follower,) = leader_of(cluster), followers_of(cluster)
    leader.wait_ended(leader.submit("sleep", "0.2"))
    ended = time.time()
    used = cpu_seconds(history(follower)["default"], "used")
    assert used >= 0.2
    leader.wait_running(leader.submit("-c", "0.001", *FOREVER))
    wait_until(lambda: stored_until(follower) > ended, "the follower's copy to have the samples")
    leader.stop()
    wait_until(lambda: leader_of(cluster, follower) is follower, "the other node to lead")
    assert cpu_seconds(history(follower)["default"], "used") == pytest.approx(used, abs=0.1)


def test_samples_stay_in_memory_until_the_last_node_is_upgraded(start_cluster, programs,
                                                                previous_programs):
    cluster = start_cluster(config(), nodes=1)
    (leader,) = cluster.nodes
    old = cluster.add_node(programs=previous_programs)
    wait_all_active(cluster)
    leader.write_drop_in("30-recent", SAVED_OFTEN)
    leader.cli("reload")
    started = leader.wait_running(leader.submit(*FOREVER))["started"]

    def has_recent_use():
        with open_database(old, "cluster-capsched.db") as database:
            return database.execute("SELECT 1 FROM settings WHERE name = 'recent use'").fetchall()

    wait_until(has_recent_use, "the old node's copy to get past a save")
    assert cpu_seconds(history(leader)["default"], "used") > 0 and stored_until(leader) == 0
    old.stop()
    old.programs = programs
    old.start()
    wait_until(lambda: stored_until(old), "the upgraded node's copy to have the samples")
    with open_database(old, "cluster-capsched.db") as database:
        assert database.execute("SELECT min(started) / 1e6 FROM samples").fetchone()[0] < started
