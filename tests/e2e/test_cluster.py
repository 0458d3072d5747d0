"""A cluster as its users and admins see it. The agents and one etcd are on loopback."""

import json
import os
import pwd
import re
import signal
import time
from pathlib import Path

import pytest

from clusters import (Pulse, attempts_of, config, followers_of, leader_of, nodes_of, submit_to,
                      wait_all_active, wait_node_state)
from harness import VarlinkError, cgroups, is_alive, machine, scaled, wait_until
from tasks import shell, until_exists, wait_for_lines

PREFIX = "/capsched/capsched/"


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(config(), nodes=2)


def test_every_verb_works_from_a_node_that_does_not_lead(cluster):
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    pulse = Pulse(node.work / "pulse")
    running = submit_to(cluster, leader, "--name", "pulse", *pulse.command)
    node.cli("suspend", running)
    leader.wait_state(running, "suspended")
    node.cli("resume", running)
    pulse.wait_beating(1)
    wait_until(lambda: node.job(running).get("used"), "the figures of a task on another node")

    failing = node.submit("--array", "1-2", *shell("echo hello; test -e mended"))
    later = node.submit("--after-any", failing, "--after", running, "true")
    assert node.cli("wait", failing, check=False).returncode == 1
    assert node.cli("logs", f"{failing}.2").stdout == "hello\n"
    (node.work / "mended").touch()
    node.cli("retry", failing)
    node.cli("wait", failing)
    assert "runs after other jobs" in node.cli("why", later).stdout
    node.cli("hold", later)
    node.cli("update", later, "--name", "renamed")
    assert [(job["name"], job["state"]) for job in leader.json("jobs")] == \
        [("pulse", "running"), ("renamed", "held")]
    node.cli("release", later)
    node.cli("cancel", running)
    assert node.cli("wait", later, check=False).returncode == 1

    for verb in ("jobs --all", "history", f"usage --until @{time.time():f}", "queues", "nodes",
                 f"show {failing}"):
        assert node.cli(*verb.split()).stdout == leader.cli(*verb.split()).stdout != ""
    assert node.json("queues")[0]["guaranteed"]["cpus"] == 2
    assert 'capsched_nodes{state="active"} 2' in node.cli("metrics").stdout
    for verb in ("health", "doctor", "reload"):
        node.cli(verb)


def test_a_pipeline_of_submissions_keeps_its_order_and_a_large_answer_arrives_whole(cluster):
    (node,) = followers_of(cluster)
    for each in cluster.nodes:
        node.cli("drain", each.name)
    with node.connect() as connection:
        for number in range(1200):
            connection.send("Submit", {"command": ["true"], "directory": "/", "name": f"é{number}"})
        assert [connection.receive()["parameters"]["id"] for _ in range(1200)] == \
            list(range(1, 1201))
    assert [job["name"] for job in node.json("jobs")] == [f"é{number}" for number in range(1200)]
    node.cli("cancel", *range(1, 1201))
    assert node.json("jobs") == []


def test_a_user_has_few_queries_with_the_leader_at_a_time_and_all_are_answered(cluster, afterwards):
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    leader.pause()
    connections = [afterwards.enter_context(node.connect()) for _ in range(12)]
    for connection in connections:
        connection.send("ListQueues")
    connections.append(afterwards.enter_context(node.connect()))
    connections[-1].send("Submit", {"command": ["true"], "directory": "/", "output": "/dev/null"})
    wait_until(lambda: "Submit" in str(cluster.etcd.keys(PREFIX)), "that to be passed on")
    assert 1 <= str(cluster.etcd.keys(PREFIX)).count("ListQueues") <= 4
    leader.resume()
    assert all("error" not in connection.receive() for connection in connections)


def test_bytes_that_are_no_utf8_reach_the_task_and_the_next_leader(cluster):
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    gate = node.submit(*shell(until_exists("go")))
    job = node.submit("--after", gate, "-o", b"out\xff", "printf", "%s", b"a\xfe\n\xee\xbe\x80")
    leader.restart()
    (node.work / "go").touch()
    node.wait_ended(job)
    assert (node.work / os.fsdecode(b"out\xff")).read_bytes() == b"a\xfe\n\xee\xbe\x80"


def test_a_job_too_large_for_etcd_is_refused_with_the_limit(cluster):
    node = cluster.nodes[0]
    with pytest.raises(VarlinkError, match="768K"):
        node.submit_raw("script", script="#!/bin/sh\n" + "#" * 800_000)
    fits = node.submit_raw("script", script="#!/bin/sh\necho fits\n#" + "é" * 380_000)
    node.wait_ended(fits)
    assert node.output(fits) == "fits\n"


def test_run_keeps_its_task_streams_and_signals_on_the_callers_node(cluster):
    for node in cluster.nodes:
        done = node.cli("run", *shell("cat; exit 3"), input="through", check=False)
        assert (done.stdout, done.returncode) == ("through", 3)
        assert node.json("jobs", "--all")[-1]["attached"]
        assert node.task(node.json("history")[-1]["id"])["attempts"][0]["node"] == node.name

    (node,) = followers_of(cluster)
    blocker = submit_to(cluster, node, "sleep", "1000")
    waiting = node.popen("run", *shell("trap 'echo heard; exit 4' USR1; echo up; "
                                       "while :; do sleep 0.02; done"))
    wait_until(lambda: len(node.json("jobs")) == 2, "the job to be submitted")
    assert node.call("Why", id=blocker + 1)["reason"] == "resources"
    node.restart()
    node.cli("cancel", "--now", blocker)
    assert waiting.stdout.readline() == "up\n"
    node.wait_running(blocker + 1)
    waiting.send_signal(signal.SIGUSR1)
    assert waiting.communicate(timeout=scaled(30))[0] == "heard\n" and waiting.returncode == 4


@pytest.mark.parametrize("agent_is_away", [False, True])
def test_the_end_of_a_caller_cancels_its_job(cluster, agent_is_away):
    (node,) = followers_of(cluster)
    callers = []
    for job in (1, 2):
        callers.append(node.popen("run", "sleep", "1000"))
        wait_until(lambda: len(node.json("jobs")) == job, "the job to be submitted")
    pid = node.wait_running(1)["pid"]
    if agent_is_away:
        node.kill()
    for caller in reversed(callers):
        caller.kill()
        caller.wait()
    if agent_is_away:
        node.start()
    for job in (1, 2):
        node.wait_state(job, "cancelled")
    assert not is_alive(pid)


def test_run_says_at_once_that_its_node_starts_no_task(cluster):
    node = cluster.nodes[0]
    node.cli("drain")
    waiting = node.popen("run", "true")
    assert "because an admin drained it" in waiting.stderr.readline()
    node.cli("undrain")
    assert waiting.wait(scaled(30)) == 0


def test_limits_on_a_user_hold_across_nodes(start_cluster):
    cluster = start_cluster(config("[queue default]\nuser-max.cpus = 2\n"))
    jobs = [node.submit("sleep", "1000") for node in cluster.nodes]
    for job in jobs[:2]:
        cluster.nodes[0].wait_running(job)
    assert cluster.nodes[0].call("Why", id=jobs[2])["reason"] == "user-max"


def test_a_resource_that_only_another_node_has_can_be_guaranteed_and_booked(start_cluster):
    queues = "[queue default]\ncapacity.gpu = 100%\n"
    cluster = start_cluster(config(queues), nodes=1)
    (leader,) = cluster.nodes
    assert leader.cli("submit", "--resource", "licence=1", "true", check=False).returncode == 1
    cluster.add_node(config(queues) + "[node]\nresource.licence = 1\n"
                     "devices.gpu = /dev/full, /dev/zero\n")
    wait_all_active(cluster)
    leader.cli("reload")
    job = leader.submit("--gpus", "2", "--resource", "licence=1",
                        "printenv", "CUDA_VISIBLE_DEVICES")
    assert leader.wait_ended(job)["node"] == "node2"
    assert leader.output(job) == "0,1\n"


def test_a_node_whose_file_differs_says_so_and_the_leaders_is_in_force(cluster):
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    changed = config("[queue default]\n[queue extra]\n")
    assert f"differs from that of the leader, {leader.name}" in node.reload(changed).stderr
    wait_until(lambda: nodes_of(leader)[node.name]["config_differs"], "the leader to list it")
    assert "configuration differs" in leader.cli("nodes").stdout
    node.wait_logged("differs from")
    assert node.cli("submit", "-q", "extra", "true", check=False).returncode == 1

    leader.reload("# The same, written otherwise.\n" + changed.replace("cpus = 1", "cpus = 3"))
    wait_until(lambda: not any(each["config_differs"] for each in nodes_of(node).values()),
               "the files to agree")
    assert nodes_of(node)[leader.name]["capacity"]["cpus"] == 3
    assert node.wait_ended(node.submit("-q", "extra", "true"))["exit_code"] == 0

    refusal = node.reload(config(cluster="name = another"), check=False)
    assert refusal.returncode == 1 and "takes a restart" in refusal.stderr
    node.write_config(changed)


def cpu_weight(pid):
    """Of the queue that the process's task is in."""
    for group in cgroups.paths_of(pid):
        for directory in cgroups.directories(group):
            for name in ("cpu.weight", "cpu.shares"):
                if (directory.parent / name).exists() and directory.parent.parent.name == "queues":
                    return int((directory.parent / name).read_text())


@pytest.mark.needs("cpu-shares")
def test_a_queues_share_on_a_node_is_what_its_guaranteed_tasks_there_have_booked(start_cluster):
    queues = "[queue a]\ncapacity = 50%\n[queue b]\ncapacity = 50%\n[queue c]\ncapacity = 0%\n"
    cluster = start_cluster(config(queues, cpus=5), nodes=1)
    (node,) = cluster.nodes
    node.require("cpu-shares")
    a, b, c = (node.wait_running(node.submit("-q", queue, "-c", cpus, "sleep", "999"))
               for queue, cpus in (("a", 2), ("b", 0.5), ("c", 2)))
    wait_until(lambda: cpu_weight(a["pid"]) == pytest.approx(4 * cpu_weight(b["pid"]), rel=0.01),
               "the weights to be as 2 to 0.5")
    assert cpu_weight(c["pid"]) * 100 < cpu_weight(b["pid"])


def forge_call(cluster, node, user, method, **parameters):
    """Makes a request as the agent of a node on which `user` has uid 4242."""
    name = f"forged-{cluster.etcd.revision()}"
    term = cluster.etcd.entries(PREFIX + "leader")[PREFIX + "leader"]["created"]
    peer = {"uid": 4242, "gid": 4242, "name": user, "groups": [user], "has_account": True}
    call = {"method": f"io.capsched.{method}", "parameters": parameters, "peer": peer}
    cluster.etcd.put(f"{PREFIX}from/{node.name}/call/{name}",
                     json.dumps({"term": term, "call": call}))
    (reply,) = wait_until(lambda: cluster.etcd.keys(f"{PREFIX}to/{node.name}/reply/{name}."),
                          "an answer").values()
    return json.loads(reply[1:])


def test_users_are_matched_by_name_whatever_their_numbers(cluster):
    node = cluster.nodes[0]
    me = pwd.getpwuid(os.geteuid())
    request = {"command": ["sh", "-c", "id -u; exec sleep 1000"], "directory": str(node.work)}
    job = forge_call(cluster, node, me.pw_name, "Submit", **request)["parameters"]["id"]
    assert wait_for_lines(node.work / f"capsched-{job}.out") == [str(me.pw_uid)]
    assert forge_call(cluster, node, "stranger", "Cancel", id=job)["error"].endswith("NotPermitted")
    assert forge_call(cluster, node, "stranger", "Drain")["error"].endswith("NotPermitted")
    assert forge_call(cluster, node, me.pw_name, "Cancel", id=job)["parameters"] == {"changed": 1}

    job = forge_call(cluster, node, "stranger", "Submit", **request)["parameters"]["id"]
    attempt = node.wait_ended(job)
    assert attempt["reason"] == "launch-failed"
    assert f"Node {attempt['node']} has no user stranger" in attempt["message"]


def test_a_missing_directory_is_a_failed_launch_that_names_it(cluster):
    node = cluster.nodes[0]
    attempt = node.wait_ended(node.submit_raw("true", directory="/only/elsewhere"))
    assert attempt["reason"] == "launch-failed" and "/only/elsewhere" in attempt["message"]


def test_logs_says_on_which_node_a_file_is_that_it_cannot_find(cluster):
    here, there = cluster.nodes
    job = submit_to(cluster, there, *shell(f"echo hello; {until_exists('go')}"))
    output = Path(here.task(job)["output"])
    wait_for_lines(output)
    output.unlink()
    missing = here.cli("logs", job, check=False)
    assert missing.returncode == 1 and f"on node {there.name}" in missing.stderr
    follower = here.popen("logs", "-f", job)
    assert f"runs on node {there.name}" in follower.stderr.readline()
    output.write_text("late\n")
    (there.work / "go").touch()
    assert follower.communicate(timeout=scaled(30))[0] == "late\n"


def cut_power(node):
    """As far as an agent can tell: its processes are gone, and its records are of another boot."""
    pids = node.processes()
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    node.kill()
    for pid in pids:
        machine.kill(pid)
    wait_until(lambda: not node.processes(), "the node's processes to end")
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    records = node.state / "attempts"
    assert boot in records.read_bytes()
    records.write_bytes(records.read_bytes().replace(boot, boot[::-1]))


def test_the_time_for_which_a_whole_cluster_was_down_is_not_put_on_a_tasks_account(start_cluster):
    (node,) = start_cluster(config(), nodes=1).nodes
    job = node.submit("sleep", "1000")
    node.wait_running(job)
    cut_power(node)
    down = time.time()
    node.start()
    first = wait_until(lambda: [each for each in node.task(job)["attempts"] if each["ended"]],
                       "the attempt to be given up")[0]
    assert first["reason"] == "node-lost" and first["started"] <= first["ended"] <= down


def test_all_seven_states_show_in_nodes_metrics_and_the_log(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (leader,) = cluster.nodes
    sick = leader.work / "sick"
    node = cluster.add_node(
        config() + f"[node]\nmonitor-interval = 20ms\nhealth-command = test ! -e {sick}\n")

    def expect(state):
        assert bool(wait_node_state(leader, node.name, state)["message"]) == (state != "active")
        count = 2 if state == "active" else 1
        assert f'capsched_nodes{{state="{state}"}} {count}' in leader.cli("metrics").stdout
        assert re.search(rf"^{node.name} +{state} ", leader.cli("nodes").stdout, re.MULTILINE)
        wait_until(lambda: re.findall(rf"Node {node.name} is (\w+)", leader.log())[-1:] == [state],
                   "the log to say so")

    wait_all_active(cluster)
    sick.touch()
    expect("unhealthy")
    sick.unlink()
    expect("active")

    job = submit_to(cluster, node, "sleep", "1000")
    cut_power(node)
    node.start()
    expect("rebooted")
    wait_until(lambda: attempts_of(leader, job) == [(node.name, "node-lost"), (leader.name, None)],
               "the task to move")
    expect("active")

    drained = submit_to(cluster, node, *shell(until_exists("go")))
    node.cli("drain")
    expect("decommissioning")
    (node.work / "go").touch()
    expect("decommissioned")
    assert leader.job(drained)["state"] == "succeeded"
    leader.cli("undrain", node.name)

    node.stop()
    expect("shutdown")
    node.start()
    expect("active")
    node.kill()
    expect("lost")
    assert leader.json("queues")[0]["guaranteed"]["cpus"] == 1

    leader.cli("drain", node.name, "--timeout", "0")
    cluster.etcd.delete(f"{PREFIX}from/{node.name}/node")
    wait_until(lambda: list(nodes_of(leader)) == [leader.name], "the node to be forgotten")
    wait_until(lambda: not cluster.etcd.keys(f"{PREFIX}to/{node.name}/"), "its keys to go")
    node.start()
    wait_all_active(cluster)
    leader.restart()
    wait_all_active(cluster)


def test_a_drain_outlasts_the_leader_and_its_timeout_moves_only_that_nodes_tasks(cluster):
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    staying = submit_to(cluster, leader, "-c", "0.5", "sleep", "1000")
    moving = submit_to(cluster, node, "-c", "0.5", "sleep", "1000")
    leader.cli("drain", node.name)
    leader.restart()
    assert nodes_of(leader)[node.name]["state"] == "decommissioning"
    leader.cli("drain", node.name, "--timeout", "0")
    wait_until(lambda: attempts_of(node, moving) == [(node.name, "drained"), (leader.name, None)],
               "the task to move")
    assert attempts_of(node, staying) == [(leader.name, None)]
    refusal = node.cli("drain", "nowhere", check=False)
    assert refusal.returncode == 1 and "`capsched nodes` lists" in refusal.stderr


def test_a_task_that_may_not_be_rerun_stays_on_a_lost_node_until_it_is_cancelled(cluster):
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    job = submit_to(cluster, node, "-c", "0.5", "--on-reclaim", "cancel", "sleep", "1000")
    pid = leader.wait_running(job)["pid"]
    cancelled = submit_to(cluster, node, "-c", "0.5", "sleep", "1000")
    node.kill()
    leader.cli("cancel", cancelled)
    wait_node_state(leader, node.name, "lost")
    assert leader.wait_ended(cancelled)["reason"] == "cancelled"
    assert leader.job(job)["state"] == "running"
    leader.cli("update", job, "--on-reclaim", "requeue")
    leader.cli("drain", node.name, "--timeout", "0")
    assert leader.wait_state(job, "failed")["reason"] == "node-lost"
    assert is_alive(pid)
    node.start()
    wait_until(lambda: not is_alive(pid), "the node to kill it")
    assert len(attempts_of(leader, job)) == 1


def test_a_second_machine_with_a_nodes_name_stays_out_until_it_is_restarted_to_replace_it(cluster):
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    twin = cluster.add_node(start=False)
    twin.write_drop_in("10-name", f"[node]\nname = {node.name}\ncpus = 7\n")
    twin.start()
    refusal = twin.cli("nodes", check=False)
    assert refusal.returncode == 1 and "may not join" in refusal.stderr
    assert "its own [node] name" in refusal.stderr
    assert twin.cli("doctor", check=False).returncode == 1
    wait_until(lambda: "restart this agent" in twin.log(), "the second machine to give up")
    assert "out of its cluster" not in node.log()

    node.stop()
    wait_until(lambda: cluster.etcd.keys(f"{PREFIX}to/{node.name}/lost"), "its lease to expire")
    assert nodes_of(leader)[node.name]["capacity"]["cpus"] == 1
    twin.restart()
    assert wait_node_state(leader, node.name, "rebooted")["capacity"]["cpus"] == 7


def test_a_node_that_may_not_lead_runs_tasks_and_keeps_no_copy(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    (leader,) = cluster.nodes
    worker = cluster.add_node(config(cluster="may-lead = no"))
    wait_all_active(cluster)
    assert worker.wait_ended(submit_to(cluster, worker, "true"))["node"] == worker.name
    assert not list(worker.state.glob("*.db"))
    leader.stop()
    refusal = worker.cli("submit", "true", check=False)
    assert refusal.returncode == 1 and "has no leader. Nothing was done." in refusal.stderr
    leader.start()


def test_a_node_with_tasks_of_the_cluster_will_not_start_alone(cluster):
    node = cluster.nodes[0]
    job = submit_to(cluster, node, "sleep", "1000")
    pid = node.wait_running(job)["pid"]
    node.stop()
    node.write_drop_in("20-cluster", "")
    node.launch()
    assert node.wait_exit() == 1 and "still has tasks of its cluster" in node.log()
    node.join(cluster.etcd)
    node.start()
    assert node.wait_running(job)["pid"] == pid and is_alive(pid)


def test_an_agent_on_one_machine_does_not_load_libcurl(agent, cluster):
    assert b"libcurl" not in machine.read_proc(agent.pid, "maps")
    assert b"libcurl" in machine.read_proc(cluster.nodes[0].pid, "maps")
