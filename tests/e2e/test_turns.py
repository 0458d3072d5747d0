"""Queues take turns by their recent use, which is stored, and `why` and `queues` say so."""

import contextlib
import json
import re
import sqlite3
import time

import pytest

from clusters import config, followers_of, leader_of
from harness import scaled, wait_until
from harness.machine import read_proc
from tasks import shell, until_exists

FOREVER = ("sleep", "1000")
CARD = ("--resource", "card=1")
# With this half-life the record is stored every second.
QUEUES = ("[scheduler]\nhalf-life = 100s\n"
          "[queue a]\ncapacity = 50\n[queue b]\ncapacity = 30\n[queue c]\ncapacity = 20\n")


def node(cards=1):
    return f"[node]\ncpus = 10\nmemory = 10G\noutside-use = no\nresource.card = {cards}\n"


def why(client, job):
    answer = client.json("why", job)
    return answer, " ".join(answer["sentences"])


def recent(client, queue, resource="card"):
    return client.call("GetQueue", path=queue)["queue"]["recent"].get(resource, 0)


def database_of(agent):
    return contextlib.closing(sqlite3.connect(next(agent.state.glob("*.db"))))


def stored_use(agent, queue):
    with database_of(agent) as database:
        row = database.execute("SELECT value FROM settings WHERE name = 'recent use'").fetchone()
    return next((use for name, user, _, use in json.loads(row[0] if row else "[]")
                 if (name, user) == (queue, None)), None)


def start(client, queue, *options):
    job = client.submit("-q", queue, *options, *FOREVER)
    client.wait_running(job)
    return job


def end(client, job):
    client.cli("cancel", "--now", job)
    client.wait_ended(job)


def assert_b_goes_before_a(client):
    """With nothing on record, the larger guarantee would go first."""
    blocker = start(client, "c", *CARD)
    of_a, of_b = (client.submit("-q", queue, *CARD, *FOREVER) for queue in "ab")
    answer, text = why(client, of_a)
    assert answer["turn"] == {"queue": "b", "user": client.job(of_b)["user"], "job": of_b,
                              "by_recent_use": True}
    assert "they take turns" in text and f"in queue b, for job {of_b}" in text
    assert "The next turn is its own" in why(client, of_b)[1]
    end(client, blocker)
    client.wait_running(of_b)
    assert client.job(of_a)["state"] == "waiting"


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_recent_use_outlives_the_agent_and_decides_the_turn(start_agent, how):
    # A stop must store it by itself, so that one has the default of five minutes.
    queues = QUEUES if how == "kill" else QUEUES.replace("100s", "7d")
    agent = start_agent(node() + queues)
    job = start(agent, "a", *CARD)
    wait_until(lambda: recent(agent, "a") > 0.2 and (how == "stop" or stored_use(agent, "a")),
               "some use to be on record")
    end(agent, job)
    getattr(agent, how)()
    # Resources are stored by name, so one that comes before it changes nothing.
    agent.write_config(node().replace("resource.", "resource.able = 1\nresource.") + queues)
    agent.start()
    assert recent(agent, "a") > 0.05 and recent(agent, "a", "able") == recent(agent, "b") == 0
    assert_b_goes_before_a(agent)


@pytest.mark.parametrize("damage", ["[[", "{}", '[["a",null,0,{"card":-1}]]', "[[1,2,3,4]]"])
def test_a_damaged_record_is_left_out(start_agent, damage):
    agent = start_agent(node() + QUEUES)
    agent.stop()
    with database_of(agent) as database, database:
        assert database.execute("UPDATE settings SET value = ? WHERE name = 'recent use'",
                                [damage]).rowcount == 1
    agent.start()
    wait_until(lambda: "Cannot load the record of recent use: it is damaged" in agent.log(),
               "the damage to be logged")
    start(agent, "a", *CARD)
    wait_until(lambda: recent(agent, "a") > 0, "use to be counted")
    agent.restart()
    assert stored_use(agent, "a")["card"] > 0


def test_an_agent_with_nothing_running_stops_storing_it(start_agent):
    agent = start_agent(node() + QUEUES)
    job = start(agent, "a", *CARD)
    wait_until(lambda: stored_use(agent, "a"), "the use to be stored")
    end(agent, job)

    def sleeps_through_two_intervals():
        def wakeups():
            return re.search(rb"\nvoluntary_ctxt_switches:\s+(\d+)",
                             read_proc(agent.pid, "status"))[1]

        before = wakeups()
        time.sleep(2.2)
        return wakeups() == before

    wait_until(sleeps_through_two_intervals, "the agent to fall asleep")


def test_recent_use_outlives_the_leader(start_cluster):
    cluster = start_cluster(config(QUEUES, cpus=5), nodes=2)
    leader, (follower,) = leader_of(cluster), followers_of(cluster)
    follower.reload(config(QUEUES, cpus=5).replace("[node]\n", "[node]\nresource.card = 1\n"))
    wait_until(lambda: leader.json("queues")[0]["guaranteed"].get("card"), "the card to be known")
    job = start(leader, "a", *CARD)
    wait_until(lambda: (stored_use(follower, "a") or {}).get("card"), "the follower to have it")
    end(leader, job)
    leader.stop()
    wait_until(lambda: leader_of(cluster, follower) is follower, "the follower to lead")
    assert recent(follower, "a") > 0
    assert_b_goes_before_a(follower)


def test_a_node_of_the_last_release_keeps_the_record_for_later(start_cluster, previous_programs):
    queues = QUEUES.partition("100s\n")[2]
    cluster = start_cluster(config(QUEUES, cpus=5), nodes=1)
    (new,) = cluster.nodes
    old = cluster.add_node(config(queues, cpus=5), programs=previous_programs)
    cluster.wait_formed()
    job = start(new, "a")
    wait_until(lambda: stored_use(old, "a"), "the old node to have the record")
    end(new, job)
    new.stop()
    wait_until(lambda: leader_of(cluster, old) is old, "the old node to lead")
    new.start()
    cluster.wait_formed()
    new.cli("wait", new.submit("-q", "b", "true"))
    assert "RECENT" not in new.cli("queues", "a").stdout
    old.stop()
    wait_until(lambda: leader_of(cluster, new) is new, "the new node to lead again")
    assert recent(new, "a", "cpus") > 0


def test_a_queue_with_none_claims_one_whole_unit(start_agent):
    within = scaled(3)
    agent = start_agent(f"{node(2)}[defaults]\nreclaim-within = {within:g}s\ngrace = 0\n{QUEUES}")
    start(agent, "a", *CARD)
    second = start(agent, "a", *CARD)
    job = agent.submit("-q", "b", *CARD, *FOREVER)
    claim, = wait_until(lambda: agent.call("GetQueue", path="b")["claims"], "the claim")
    answer, text = why(agent, job)
    assert claim["ground"] == answer["claim_ground"] == "unit"
    assert "it is due one whole unit" in text and "guarantee" not in text
    assert answer["estimate"]["basis"] == "deadline"
    assert answer["estimate"]["start"] == pytest.approx(claim["deadline"], abs=0.1)
    assert re.search(r"GROUND.*\n.* unit ", agent.cli("queues", "b").stdout)
    with database_of(agent) as database:
        assert database.execute("SELECT * FROM claims").fetchall() == []

    assert agent.wait_running(job)["deadline_margin"] is None
    assert f"queue b is due one whole unit of what it has none of, and needs 1 card for job {job}" \
        in agent.task(second)["attempts"][0]["message"]
    agent.wait_logged("as its one whole unit")
    assert 'reclaim_latency_seconds_count{queue="b"} 0' in agent.cli("metrics").stdout


def test_a_task_is_frozen_for_another_queues_turn_and_told_so(start_agent):
    agent = start_agent("[node]\ncpus = 1\nmemory = 4G\noutside-use = no\n[defaults]\n"
                        "reclaim-within = 0\nleast-turn = 1s\nsuspend-after = 0\n"
                        "[queue a]\n[queue b]\n")
    first = agent.submit("-q", "a", "--mem", "64M", "-e", "errors", *shell(until_exists("go")))
    started = agent.wait_running(first)["started"]
    wait_until(lambda: time.time() > started + 1.2, "its least turn to pass")
    second = start(agent, "b", "--mem", "64M")
    cause = f"it is the turn of queue b, which needs 1 CPU for job {second}"
    wait_until(lambda: cause in agent.log(), "the journal to have the cause")
    agent.restart()
    assert cause in why(agent, first)[1]
    assert cause in " ".join(agent.cli("show", first).stdout.split())
    (agent.work / "go").touch()
    end(agent, second)
    attempt = agent.wait_ended(first)
    assert (attempt["attempt"], attempt["exit_code"], attempt["message"]) == (1, 0, None)
    assert "to give someone else their turn" in (agent.work / "errors").read_text()


def test_queues_shows_recent_use_beside_the_guarantee(start_agent):
    agent = start_agent(node() + QUEUES.replace("100s", "1s"))
    job = start(agent, "a", "-c", 4)
    wait_until(lambda: recent(agent, "a", "cpus") > 3, "the average to near the use")
    detail = agent.json("queues", "a")
    assert 3 < detail["users"][0]["recent"]["cpus"] <= 4 and recent(agent, "b", "cpus") == 0
    text = agent.cli("queues", "a").stdout
    assert re.search(r"GUARANTEED +RECENT .*\ncpus +5 +(3\.\d+|4) ", text)
    assert re.search(r"USED +RECENT .*\n.* (3\.\d+|4) CPUs", text)
    assert "least-turn = 2h\nkill-to-share = no\n" in text
    assert re.search(r'queue_recent_cpus\{queue="a"\} (3\.\d+|4)\n', agent.cli("metrics").stdout)
    end(agent, job)
    wait_until(lambda: recent(agent, "a", "cpus") < 0.5, "it to fade while nothing happens")


def assert_estimate(client, job, basis, start_at):
    answer, text = why(client, job)
    assert answer["estimate"]["basis"] == basis, text
    assert answer["estimate"]["start"] == pytest.approx(start_at, abs=scaled(2))
    assert "That is an estimate, not a promise. It rests on" in text
    return text


def assert_no_estimate(client, job, cause):
    answer, text = why(client, job)
    assert answer["estimate"] is None
    assert f"There is no estimate of its start, because {cause}" in text


def test_a_start_is_estimated_from_time_limits_also_after_other_jobs(agent):
    running = start(agent, "default", "-c", 4, "--time", "1h")
    began = agent.wait_running(running)["started"]
    second, third = (agent.submit("-c", 4, "--time", "30min", *FOREVER) for _ in range(2))
    text = assert_estimate(agent, second, "time-limits", began + 3600)
    assert "It may start in about 1h." in text
    text = assert_estimate(agent, third, "time-limits", began + 5400)
    assert "after about 1 other waiting task." in text and f"for job {second}" in text

    after = agent.submit("--after", running, "--after", second, "--time", "10min", "true")
    assert f"when job {second} ends" in assert_estimate(agent, after, "time-limits", began + 5400)
    last = agent.submit("--after", after, "true")
    assert_estimate(agent, last, "time-limits", began + 6000)
    assert_no_estimate(agent, agent.submit("--after", last, "true"),
                       f"nothing tells when job {last} will end")
    agent.cli("hold", second)
    assert_no_estimate(agent, second, "that is up to whoever lets it go on")
    assert_no_estimate(agent, last, f"nothing tells when job {second} will end")
    agent.cli("drain")
    assert_no_estimate(agent, third, "no active node can hold it")


def test_without_time_limits_it_goes_by_past_runs_or_says_that_it_knows_little(agent):
    running = start(agent, "default", "-c", 3)
    waiting = agent.submit("-c", 4, *FOREVER)
    assert "no time limit and no past runs" in \
        assert_estimate(agent, waiting, "age", time.time() + 60)
    agent.cli("cancel", waiting)
    user = agent.job(running)["user"]
    agent.stop()
    with database_of(agent) as database, database:
        database.execute("UPDATE settings SET value = ? WHERE name = 'recent use'",
                         [json.dumps([["default", user, 7200 * 10**6, {}]])])
    agent.start()
    agent.restart()
    ends = agent.wait_running(running)["started"] + 7200
    assert_estimate(agent, agent.submit("-c", 4, *FOREVER), "past-runs", ends)
    assert_estimate(agent, agent.submit("--after", running, "true"), "past-runs", ends)
