"""ListJobs searches, sorts and pages."""

import contextlib
import sqlite3

import pytest

from harness import VarlinkError

QUEUES = "[node]\ncpus = 1\n[queue lab]\n[queue lab.a]\n[queue labs]\n[queue default]\n"


def ids(agent, **parameters):
    return [job["id"] for job in agent.call("ListJobs", **parameters)["jobs"]]


def test_jobs_of_every_state_are_searched_filtered_and_sorted_together(start_agent):
    agent = start_agent(QUEUES)
    agent.submit("--hold", "--name", "b Train", "-q", "lab.a", "true")
    agent.wait_ended(agent.submit("--name", "100%", "-q", "labs", "echo", "secret"))
    agent.wait_ended(agent.submit("--name", "a_train", "-q", "lab.a", "false"))
    agent.wait_running(agent.submit("--name", "C!", "-q", "lab.a", "sleep", "1000"))
    agent.submit("--name", "x2", "true")
    agent.cli("update", 4, "--queue", "labs")

    for order, rising, falling in (("id", [1, 2, 3, 4, 5], [5, 4, 3, 2, 1]),
                                   ("name", [2, 3, 1, 4, 5], [5, 4, 1, 3, 2]),
                                   ("user", [5, 4, 3, 2, 1], [5, 4, 3, 2, 1]),
                                   ("queue", [5, 3, 1, 4, 2], [4, 2, 3, 1, 5]),
                                   ("state", [3, 1, 4, 2, 5], [5, 2, 4, 1, 3]),
                                   ("started", [2, 3, 4, 5, 1], [5, 1, 4, 3, 2]),
                                   ("ended", [2, 3, 5, 4, 1], [5, 4, 1, 3, 2])):
        assert ids(agent, all=True, order=order) == rising, order
        assert ids(agent, all=True, order=order, descending=True) == falling, order

    for choice, expected in (({"search": "TRAIN"}, [1, 3]), ({"search": "%"}, [2]),
                             ({"search": "_"}, [3]), ({"search": "!"}, [4]),
                             ({"search": "2"}, [2, 5]), ({"search": "2x"}, []),
                             ({"search": "secret"}, []), ({"search": "' OR 1 --"}, []),
                             ({"search": ""}, [1, 2, 3, 4, 5]), ({"queue": "lab"}, [1, 3, 4]),
                             ({"queue": "labs"}, [2]), ({"user": "nobody else"}, []),
                             ({"state": "held"}, [1]), ({"state": "failed", "search": "a"}, [3]),
                             ({"since": agent.job(3)["ended"] - 1e-4}, [1, 3, 4, 5])):
        assert ids(agent, all=True, order="id", **choice) == expected, choice
        assert ids(agent, all=True, **choice) == expected, choice
    assert ids(agent, order="name") == [1, 4, 5]
    page = agent.call("ListJobs", all=True, order="name", offset=1, limit=2)
    assert ([job["id"] for job in page["jobs"]], page["total"]) == ([3, 1], 5)
    assert ids(agent, all=True, order="name", offset=5) == []


def test_a_long_history_is_counted_only_as_far_as_pages_reach(agent):
    agent.wait_ended(agent.submit("true"))
    agent.stop()
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database, database:
        columns = ", ".join(row[1] for row in database.execute("PRAGMA table_info(jobs)"))
        database.executemany(f"INSERT INTO jobs SELECT ?{columns[2:]} FROM jobs WHERE id = 1",
                             ((job,) for job in range(2, 12001)))
    agent.start()
    page = agent.call("ListJobs", all=True, order="name", offset=10000, limit=3)
    assert ([job["id"] for job in page["jobs"]], page["total"]) == ([2000, 1999, 1998], 10001)


@pytest.mark.parametrize("parameters, cause", [
    ({"order": "command"}, "is no order"),
    ({"order": "id", "first_id": 1}, "do not go with"),
    ({"limit": 5}, "need an `order`"),
    ({"order": "id", "offset": 10001}, "from 0 to 10000"),
])
def test_a_page_that_makes_no_sense_is_refused(agent, parameters, cause):
    with pytest.raises(VarlinkError, match=cause):
        agent.call("ListJobs", **parameters)
