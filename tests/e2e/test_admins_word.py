"""Stopped users, the record of who changed a job, and jobs that a configuration strands."""

import os
import pwd
import time

import pytest

from clusters import config, followers_of, leader_of
from harness import wait_until

ME = pwd.getpwuid(os.geteuid()).pw_name
QUEUES = "[queue a]\n[queue b]\n[queue c]\n[queue d]\n"


def stopped(user: str) -> str:
    return f"[user {user}]\nstate = stopped\n"


def test_a_stopped_user_submits_and_starts_nothing(agent):
    failed = agent.submit("false")
    agent.wait_ended(failed)
    running = agent.submit("-c", "4", "sleep", "1000")
    agent.wait_running(running)
    waiting = agent.submit("true")
    assert f"Waiting job {waiting} cannot start: user {ME} is stopped." in \
        agent.reload(stopped(ME)).stderr
    for command in (["submit", "true"], ["run", "true"], ["retry", failed],
                    ["update", running, "--time", "1h"], ["run", "--in", running, "true"]):
        assert f"stopped user {ME}" in agent.cli(*command, check=False).stderr
    assert agent.job(running)["state"] == "running"
    agent.cli("cancel", "--now", running)
    agent.wait_ended(running)
    agent.cli("hold", waiting)
    agent.cli("release", waiting)
    agent.restart()
    assert agent.json("why", waiting)["reason"] == "user-stopped"
    assert agent.task(waiting)["attempts"] == []
    agent.reload("")
    agent.cli("wait", waiting)


def test_show_says_who_changed_a_job_and_keeps_only_the_latest(agent):
    job = agent.submit("--hold", "--array", "1-3", "--start-at", "+1h", "true")
    for _ in range(5):
        agent.call("Release", id=job)
        agent.call("Hold", id=job)
    agent.cli("update", job, "--time", "1h")
    agent.restart()
    agent.cli("cancel", f"{job}.2")
    agent.cli("cancel", job)
    changes = agent.job(job)["changes"]
    assert len(changes) == 8 and abs(changes[-1]["time"] - time.time()) < 600
    shown = agent.cli("show", job).stdout
    for line in (f"held by {ME}", f"updated by {ME}: time limit", f"task 2 cancelled by {ME}"):
        assert line in shown
    agent.wait_logged(f"{ME} cancelled job {job}")


def test_check_and_reload_say_which_jobs_are_stranded(start_agent):
    agent = start_agent(QUEUES)
    for queue, options in (("a", ["-c", "3"]), ("a", ["-c", "4"]), ("a", []), ("b", []),
                           ("c", []), ("d", ["--time", "2h"]), ("a", ["--mem", "3G"])):
        agent.submit("--hold", "-q", queue, *options, "true")
    assert agent.json("check", agent.config_file)["stranded"] == []
    changed = ("[node]\ncpus = 4\nmemory = 2G\n[queue a]\nuser-max.cpus = 2\n"
               "[queue c]\nstate = stopped\n[queue d]\nmax-time = 1h\n")
    (agent.work / "new.conf").write_text(changed)
    found = agent.json("check", "new.conf")["stranded"]
    for sentence, words in zip(found, (
            "jobs 1, 2 cannot start: the user-max in queue a is 2 CPUs",
            "job 4 can at best borrow idle capacity: queue b is gone",
            "job 5 can still start, though queue c is stopped",
            "job 6 can still start, though over the max-time of queue d",
            "job 7 cannot start: the most that any node has is 2G"), strict=True):
        assert words in sentence
    assert found[0] in " ".join(agent.cli("check", "new.conf").stdout.split())
    warnings = agent.reload(changed).stderr
    assert all(sentence in warnings for sentence in found)
    assert "Its queue, b, is gone" in agent.cli("why", 4).stdout


def test_all_of_it_holds_in_a_cluster(start_cluster):
    cluster = start_cluster(config(), nodes=2)
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    job = node.submit("--hold", "true")
    for each in (node, leader):
        each.write_drop_in("stop.conf", stopped(ME))
    assert "is stopped" in node.json("check", node.config_file)["stranded"][0]
    node.cli("reload")
    assert f"job {job} cannot start" in leader.cli("reload").stderr
    node.cli("release", job)
    leader.restart()
    wait_until(lambda: node.cli("why", job, check=False).returncode == 0, "a leader")
    assert node.json("why", job)["reason"] == "user-stopped"
    assert [(each["action"], each["by"]) for each in node.job(job)["changes"]] == [("released", ME)]


@pytest.mark.guest
def test_a_stopped_user_holds_nobody_up_and_cannot_bury_what_root_did(start_agent, alice, bob):
    agent = start_agent("")
    agent.cli("drain")
    job = agent.submit("-c", "4", "true", user=alice)
    agent.cli("update", job, "--time", "1h")
    with agent.connect(alice) as connection:
        for _ in range(5):
            connection.call("Hold", id=job)
            connection.call("Release", id=job)
    agent.reload(stopped("alice"))
    agent.cli("undrain")
    agent.cli("wait", agent.submit("-c", "4", "true", user=bob))
    assert agent.job(job)["state"] == "waiting"
    assert [each["by"] for each in agent.job(job)["changes"]] == ["root"] + ["alice"] * 7
