"""Arrays whose indices are a list."""

import re

import pytest

from harness import VarlinkError
from tasks import shell


def indices_of(client, job):
    return [task["index"] for task in client.json("show", job)["tasks"]]


def test_lists_of_every_shape(agent):
    agent.cli("drain")
    for text, indices in {
            "1,6-7,12": [1, 6, 7, 12],
            "0-20:10,25,30-37:3%2": [0, 10, 20, 25, 30, 33, 36],
            "12,1,6-7": [1, 6, 7, 12],
            "1-5,3-6,6": [1, 2, 3, 4, 5, 6],
            "1-7:3,2-8:3": [1, 2, 4, 5, 7, 8],
            "5,5": [5],
            "0,2147483647": [0, 2147483647],
            "1-999,2000-3500": [*range(1, 1000), *range(2000, 3501)]}.items():
        assert indices_of(agent, agent.submit("-a", text, "true")) == indices, text


def test_a_bad_list_is_refused_with_the_cause(agent):
    for text, cause in {"1,": "no range or list", ",1": "no range or list", "1,,2": "no range",
                        "1,7-6": "ends before", "1%2,3": "no range", "1,2-9:0": "no range",
                        "1,2147483648": "no range", "0,1-2000000000": "limit of 1000000"}.items():
        result = agent.cli("submit", "-a", text, "true", check=False)
        assert result.returncode == 2 and cause in result.stderr, text
    for array in ({"indices": "3,1"}, {"indices": "1-5,5"}, {"indices": "a"}, {"first": 1},
                  {"indices": "1,3", "first": 1, "last": 3}):
        with pytest.raises(VarlinkError, match="InvalidRequest"):
            agent.submit_raw("true", array=array)
    with pytest.raises(VarlinkError, match="LimitExceeded"):
        agent.submit_raw("true", array={"indices": "0,2-2000000"})


def lives_through_every_verb(client, interrupt):
    client.cli("drain")
    job = client.submit("-a", "1,6-7,12,20%1", *shell(
        "echo index $CAPSCHED_TASK_INDEX; [ $CAPSCHED_TASK_INDEX != 7 ] || [ -e mended ]"))
    client.cli("hold", f"{job}.12")
    client.cli("cancel", f"{job}.20")
    assert "has no task 5" in client.cli("cancel", f"{job}.5", check=False).stderr
    interrupt()
    client.cli("undrain")
    assert client.cli("wait", f"{job}.7", check=False).returncode == 1
    client.cli("release", f"{job}.12")
    client.cli("wait", job, check=False)
    assert "has no task 8" in client.cli("retry", f"{job}.8", check=False).stderr
    (client.work / "mended").touch()
    client.cli("retry", job)
    client.cli("wait", f"{job}.7")
    assert {task["index"]: task["state"] for task in client.job(job)["tasks"]} == \
        {1: "succeeded", 6: "succeeded", 7: "succeeded", 12: "succeeded", 20: "cancelled"}
    assert re.findall(r"index (\d+)", client.cli("logs", job).stdout) == ["1", "6", "7", "7", "12"]
    assert client.cli("logs", f"{job}.12").stdout == "index 12\n"
    assert "1,6-7,12,20, 1 at once" in client.cli("show", job).stdout
    assert client.call("GetHealth")["operations"][0]["last"]["task"] == 7


def test_a_list_on_one_machine(agent):
    lives_through_every_verb(agent, agent.restart)


def test_a_list_in_a_cluster(start_cluster):
    cluster = start_cluster(nodes=1)
    node = cluster.node("node1")

    def elect_again():
        node.restart()
        cluster.wait_formed()

    lives_through_every_verb(node, elect_again)
