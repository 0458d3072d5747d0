"""ListTasks, the method for programs that poll."""

import os
from typing import Any

import pytest

from clusters import config, followers_of
from harness import User, VarlinkError
from harness.client import Client

PLACE = ["job", "id", "index", "indices", "state"]


def pages_of(agent: Client, **parameters: Any) -> list[list[dict[str, Any]]]:
    pages, first = [], {}
    while True:
        answer = agent.call("ListTasks", **parameters, **first)
        pages.append(answer["rows"])
        if answer["next_job"] is None:
            return pages
        first = {"first_job": answer["next_job"], "first_task": answer["next_task"]}


def rows_of(agent: Client, **parameters: Any) -> list[dict[str, Any]]:
    return sum(pages_of(agent, **parameters), [])


def test_touched_tasks_have_rows_and_the_rest_share_one(agent):
    job = agent.submit_raw("true", hold=True, array={"indices": "1-4,10-70:10,99"})
    agent.call("Cancel", id=job, task=2)
    rest = {"job": job, "id": job, "indices": "1,3-4,10-70:10,99", "state": "held"}
    cancelled = {"job": job, "id": job + 2, "index": 2, "state": "cancelled"}
    assert rows_of(agent, members=PLACE) == [rest]
    assert rows_of(agent, members=PLACE, since=0) == [cancelled, rest]
    ids = [f"{job}.2", str(job + 2), str(job + 3), f"{job}.5", f"{job + 1}.1", "0", "999"]
    assert rows_of(agent, members=["index"], since=0, ids=ids) == [{"index": 2}, {"index": 3}]
    assert rows_of(agent, members=PLACE, ids=[]) == []
    for wrong in ({"members": ["token"]}, {"ids": ["7_3"]}, {"states": ["RUNNING"]}):
        with pytest.raises(VarlinkError, match="InvalidRequest"):
            agent.call("ListTasks", **{"members": [], **wrong})


def test_members_of_the_description_are_not_mistaken_for_others(agent):
    agent.cli("run", "--name", '"output":"x","labels":["a=b"]', "true")
    (row,) = rows_of(agent, members=["output", "labels", "command", "attached"], since=0)
    assert row["attached"] and row["command"] == ["true"]
    assert "output" not in row and not row.get("labels")


def test_every_task_is_on_exactly_one_page(agent):
    array = agent.submit_raw("true", hold=True, name="b", array={"first": 0, "last": 2499})
    with agent.connect() as connection:
        for _ in range(11):
            for name in "ab" * 50:
                connection.send("Submit",
                                {"command": ["true"], "directory": "/", "hold": True, "name": name})
            for _ in range(100):
                assert "error" not in connection.receive()
    for choice in ({}, {"names": ["b", "a", "b"]}, {"ids": list(map(str, range(4000)))}):
        pages = pages_of(agent, members=["id"], unfold=True, **choice)
        assert len(pages) > 2
        assert sorted(row["id"] for row in sum(pages, [])) == list(range(array, array + 3600))
    assert len(rows_of(agent, members=[], names=["a"])) == 550
    assert rows_of(agent, members=[], names=["a"], users=["someone-else"]) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
def test_paths_and_commands_are_only_for_those_who_manage_the_job(agent):
    agent.submit_raw("true", hold=True)
    members = ["name", "command", "directory", "output", "error"]
    assert set(members) <= set(rows_of(agent, members=members)[0])
    with agent.connect(User.named("nobody")) as connection:
        (row,) = connection.call("ListTasks", members=members)["rows"]
    assert set(row) & set(members) == {"name"}


def test_a_node_that_does_not_lead_answers_too(start_cluster):
    (node,) = followers_of(start_cluster(config(), nodes=2))
    job = node.submit_raw("true", hold=True, array={"first": 0, "last": 1499})
    assert len(rows_of(node, members=["id", "directory"], unfold=True)) == 1500
    assert node.slurm("squeue", "-ho", "%i %Z").stdout == f"{job}_[0-1499] {node.work}\n"
    assert node.slurm("sinfo", "-ho", "%D").stdout == "2\n"
    node.slurm("scancel", job)
    assert node.slurm("sacct", "-nPo", "state", "-j", job).stdout == "CANCELLED\n"
