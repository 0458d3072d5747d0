"""Outside use in capsched usage, queues and nodes."""

import contextlib
import csv
import json
import socket
import sqlite3
import threading
import time

import pytest

from clusters import wait_all_active
from test_cluster_upgrade import append_to_log, form, upgrade

HOUR = 3600 * 10**6


def store(agent, *rows):
    """Each row is an hour of 2 CPUs, 1G and a GPU."""
    agent.stop()
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database, database:
        for hours_ago, is_unit, name, queue in rows:
            started = int(time.time() * 10**6 - hours_ago * HOUR)
            database.execute("INSERT INTO outside_use VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                             (started, is_unit, name, queue, started + HOUR, 2 * HOUR,
                              3600 << 20, HOUR))
    agent.start()


def cpu_hours(agent, *options):
    return {(each["queue"], each["user"] or each["unit"]): each["outside_seconds"]["cpus"] / 3600
            for each in agent.json("usage", *options)}


def test_usage_shows_those_who_never_submitted_a_job(start_agent):
    agent = start_agent("[scheduler]\nkeep-history = 1d\n[queue a]\n[queue b]\n")
    assert "OUTSIDE" not in agent.cli("usage").stdout
    store(agent, (48, 0, "ann", "a"), (10, 0, "ann", "a"), (2, 0, "ann", "a"),
          (2, 1, "hub.slice", "a"), (2, 0, "ben", ""))
    assert cpu_hours(agent) == {("a", "ann"): 4, ("a", "hub.slice"): 2, (None, "ben"): 2}
    assert cpu_hours(agent, "--by", "queue", "-q", "a") == {("a", None): 6}
    assert cpu_hours(agent, "-u", "ann", "--since", "90m") == \
        {("a", "ann"): pytest.approx(1, abs=0.1)}
    assert not cpu_hours(agent, "--state", "failed")
    [row] = csv.DictReader(agent.cli("usage", "--csv", "-u", "ben").stdout.splitlines())
    assert [float(row[key]) for key in ("attempts", "cpu_hours", "outside_cpu_hours",
                                        "outside_memory_gib_hours", "outside_gpu_hours")] == \
        [0, 0, 2, 1, 1]
    assert "OUTSIDE CPU-H" in agent.cli("usage").stdout


def test_a_cluster_shares_the_history_once_it_is_upgraded(start_cluster, programs,
                                                          previous_programs):
    cluster = form(start_cluster, previous_programs, programs)
    assert cluster.nodes[1].json("usage") == []
    upgrade(cluster, cluster.nodes[0], programs)
    for node in cluster.nodes:
        node.stop()
    now = int(time.time() * 10**6)
    append_to_log(cluster, ["put", "outside_use", now - HOUR, 0, "ann", "other", now, HOUR, 0, 0])
    for node in cluster.nodes:
        node.start()
    wait_all_active(cluster)
    assert [cpu_hours(node) for node in cluster.nodes] == [{("other", "ann"): 1}] * 2


def print_with(agent, answers, *arguments):
    """What the command prints if an agent gives these answers."""
    def serve():
        with server.accept()[0] as connection:
            while message := connection.recv(65536):
                method = json.loads(message.rstrip(b"\0"))["method"].rpartition(".")[2]
                connection.sendall(json.dumps({"parameters": answers[method]}).encode() + b"\0")

    path = agent.work / f"socket-{len(arguments)}-{arguments[0]}"
    with socket.create_server(str(path), family=socket.AF_UNIX) as server:
        path.chmod(0o666)
        threading.Thread(target=serve, daemon=True).start()
        return agent.cli(*arguments, env={"CAPSCHED_SOCKET": str(path), "LC_ALL": "C"}).stdout


def test_the_tables_show_outside_use_only_if_there_is_any(start_agent):
    agent = start_agent("[node]\ncpus = 4\nmemory = 4G\n")
    commands = (["queues"], ["queues", "default"], ["nodes"])
    assert not any("OUTSIDE" in agent.cli(*command).stdout for command in commands)
    used = {"cpus": 2, "memory": 1 << 30}
    holder = {"kind": "user", "name": "ann", "queue": "default", "used": used}
    detail, [node] = agent.call("GetQueue", path="default"), agent.call("ListNodes")["nodes"]
    detail["queue"]["outside"] = node["outside"] = used
    detail["outside_holders"] = [holder]
    node["outside_without_queue"] = {"cpus": 0, "memory": 1 << 20}
    node["outside_holders"] = [holder, {**holder, "name": "db.service", "queue": None}]
    answers = {"ListQueues": {"queues": [detail["queue"]]}, "GetQueue": detail,
               "ListNodes": {"nodes": [node]}}
    tree, one, nodes = (" ".join(print_with(agent, answers, *each).split()) for each in commands)
    bar = tree.partition("[")[2].partition("]")[0]
    assert bar == "o" * (len(bar) // 2) + "-" * (len(bar) // 2) and "2 CPUs, 1G memory" in tree
    assert "ann user 2 CPUs, 1G memory" in one
    assert "2 CPUs, 1G memory 1M memory (most: db.service)" in nodes
