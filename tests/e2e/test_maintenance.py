"""Maintenance windows, and drains with a reason."""

import time

from clusters import attempts_of, config, followers_of, leader_of, submit_to, wait_all_active
from harness import scaled, wait_until
from tasks import shell, until_exists, wait_for_lines

SAVES = shell("trap 'echo saving; exit 1' TERM; echo ready; sleep 1000 & wait")


def test_until_the_window_only_what_would_end_in_time_starts(start_agent):
    agent = start_agent("[queue default]\nmax-time = 30d\n")
    assert "new disks" in agent.cli("drain", "--at", "+14d", "--reason", "new disks").stdout
    agent.wait_running(agent.submit("sleep", "1000"))  # its limit of 30 days is only the queue's
    kept = agent.cli("submit", "--time", "20d", "true")
    assert "new disks" in kept.stderr and "waits until that is over" in kept.stderr

    agent.cli("drain", "--at", "+1h")
    agent.restart()
    unnamed = agent.submit("true")
    agent.cli("wait", agent.submit("-c", "3", "--time", "30min", "true"))
    for job in (int(kept.stdout), unnamed):
        assert agent.json("why", job)["reason"] == "maintenance"
    (node,) = agent.json("nodes")
    assert node["state"] == "active" and abs(node["drain"]["at"] - time.time() - 3600) < 600
    moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(node["drain"]["at"]))
    for command in (["nodes"], ["queues"], ["why", unnamed]):
        shown = " ".join(agent.cli(*command).stdout.split())
        assert f"maintenance at {moment}" in shown and "(new disks)" in shown
    assert agent.slurm("squeue", "-h", "-j", unnamed, "-o", "%r").stdout == \
        "ReqNodeNotAvail, Reserved for maintenance\n"

    waiting = agent.popen("drain", "--at", "+1h", "--wait")
    assert "is active" in waiting.stdout.readline()
    agent.cli("undrain")
    assert "called off" in waiting.communicate()[1] and waiting.returncode == 1
    agent.cli("wait", unnamed)
    agent.restart()
    assert agent.json("nodes")[0]["drain"] is None


def test_the_node_is_empty_at_the_time_and_nothing_reads_as_a_failure(start_agent):
    agent = start_agent(f"[queue default]\ngrace = {scaled(1):.0f}s\n")
    saving = agent.submit(*SAVES)
    deaf = agent.submit(*shell("trap '' TERM; echo ready; sleep 1000"))
    once = agent.submit("--no-requeue", "sleep", "1000")
    for job in (saving, deaf):
        wait_for_lines(agent.work / f"capsched-{job}.out")
    node = agent.json("drain", "--at", f"+{scaled(3):.0f}s", "--reason", "kernel", "--wait")
    assert node["state"] == "decommissioned"
    for job, state in ((saving, "waiting"), (deaf, "waiting"), (once, "cancelled")):
        (attempt,) = agent.task(job)["attempts"]
        assert (attempt["reason"], agent.job(job)["state"]) == ("drained", state)
        assert attempt["ended"] <= node["drain"]["at"] and "(kernel)" in attempt["message"]
    assert "saving" in agent.output(saving) and "(kernel)" in agent.output(saving)
    assert "(kernel)" in agent.cli("submit", "true").stderr
    assert "node-lost" not in agent.cli("history").stdout + agent.cli("health").stdout + agent.log()


def test_a_drain_is_told_as_one_after_a_restart_and_an_upgrade(start_agent, programs,
                                                               previous_programs):
    agent = start_agent("[queue default]\ngrace = 1h\n", programs=previous_programs)
    job = agent.submit(*shell(f"trap 'echo warned' TERM; echo ready; {until_exists('go')}"))
    wait_for_lines(agent.work / f"capsched-{job}.out")
    agent.stop()
    agent.programs = programs
    agent.start()
    agent.cli("drain", "--at", "+10min")
    wait_until(lambda: "warned" in agent.output(job), "the warning")
    (queue,) = agent.json("queues")
    assert (queue["used"]["cpus"], queue["guaranteed"]["cpus"]) == (1, 4)
    agent.stop()
    (agent.work / "go").touch()
    agent.start()
    assert wait_until(lambda: agent.task(job)["attempts"][0]["reason"]) == "drained"


def test_a_plain_drain_has_a_reason_and_bad_ones_are_refused(agent):
    for arguments, cause in ((["--at", "soon"], "18:00"), (["--at", "2020-01-01"], "has passed"),
                             (["--at", "+1h", "--timeout", "1h"], "not both"),
                             (["--reason", "a\nb"], "one line"), (["--reason", "x" * 201], "200")):
        assert cause in agent.cli("drain", *arguments, check=False).stderr
    (node,) = agent.json("nodes")
    assert node["drain"] is None
    agent.slurm("scontrol", "update", f"NodeName={node['name']}", "State=DRAIN", "Reason=bad fan")
    assert agent.json("drain", "--at", "+1d")["state"] == "decommissioned"
    assert agent.slurm("sinfo", "-Rh", "-o", "%E").stdout == "bad fan\n"
    assert "(bad fan)" in agent.cli("why", agent.submit("true")).stdout


def test_a_drain_or_undrain_ahead_of_the_window_says_what_it_did_to_that(agent):
    assert not agent.cli("drain", "--at", "+1d", "--reason", "new disks").stderr
    assert "is drained from now on" in agent.cli("drain", "--wait").stderr
    assert "(new disks) is called off" in agent.cli("undrain").stderr
    assert not agent.cli("drain", "--at", "+0s", "--wait").stderr + agent.cli("undrain").stderr


def test_in_a_cluster_work_goes_to_the_other_node(start_cluster):
    cluster = start_cluster(config(), nodes=2)
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    moving = submit_to(cluster, node, "-c", "0.25", "sleep", "1000")
    node.cli("drain", "--at", "+1h", "--reason", "memory")
    leader.restart()
    wait_all_active(cluster)
    long = node.submit("-c", "0.25", "--array", "1-3", "--time", "2h", "sleep", "1000")
    assert {node.wait_running(long, index)["node"] for index in (1, 2, 3)} == {leader.name}
    assert "(memory)" in leader.cli("drain", node.name, "--at", "+0s", "--wait").stdout
    wait_until(lambda: attempts_of(node, moving) == [(node.name, "drained"), (leader.name, None)],
               "the task to move")
