"""Lists that the commands fetch and print in parts."""

import re


def test_the_columns_of_a_long_table_line_up(agent):
    call = {"command": ["true"], "directory": "/", "environment": [], "hold": True}
    names = ["a"] * 1100 + ["a-much-longer-name"] + ["b"] * 1000
    with agent.connect() as connection:
        for first in range(0, len(names), 100):
            batch = names[first:first + 100]
            for name in batch:
                connection.send("Submit", {**call, "name": name})
            assert all("error" not in connection.receive() for _ in batch)
    heading, *rows = agent.cli("jobs").stdout.splitlines()
    assert [row.split()[:2] for row in rows] == \
        [[str(number), name] for number, name in enumerate(names, 1)]
    assert {row.index("held") for row in rows} == {heading.index("STATE")}
    assert {re.match(r" *\d+", row).end() for row in rows} == {len(str(len(names)))}
    assert [job["name"] for job in agent.json("jobs")] == names


def test_the_few_tasks_of_a_large_array_that_have_run_are_found(agent):
    job = agent.submit("--hold", "--array", "2-12000:2", "sh", "-c",
                       "echo ran $CAPSCHED_TASK_INDEX")
    indices = [2002, 9000, 12000]
    for index in indices:
        agent.cli("release", f"{job}.{index}")
        agent.wait_ended(job, index)
    assert [agent.call("GetJob", id=job, first_task=first)["next_started"]
            for first in (0, 4, 9000, 11000)] == [2002, 9000, 12000, None]
    ids = [f"{job}.{index}" for index in indices]
    assert [row.split()[0] for row in agent.cli("history").stdout.splitlines()[1:]] == ids
    assert re.findall(r"^ran (\d+)", agent.cli("logs", job).stdout, re.M) == list(map(str, indices))
    for target, listed, others in ((job, ids, "5997"), (f"{job}.2500-10000:4", ids[1:2], "1875")):
        shown = agent.cli("show", target).stdout
        assert re.findall(rf"^{job}\.\d+", shown, re.M) == listed
        assert f"\n{others} tasks not listed" in shown
    (whole,) = agent.json("history")
    assert [task["index"] for task in whole["tasks"]] == list(range(2, 12001, 2))
    assert [task["index"] for task in whole["tasks"] if task["attempts"]] == indices


def test_show_keeps_the_timeline_of_an_array_whose_tasks_it_does_not_keep(agent):
    job = agent.submit("--array", "1-420", "-o", "/dev/null", "true")
    agent.wait_ended(job, timeout=120)
    whole = agent.job(job)
    assert whole["timeline_left_out"] == 2 * 420 - 200
    shown = agent.json("show", job)
    assert list(shown).index("id") == 0 and set(shown) == set(whole)
    assert shown["timeline_left_out"] == whole["timeline_left_out"]
    assert [(event["kind"], event.get("task")) for event in shown["timeline"]] == \
        [(event["kind"], event.get("task")) for event in whole["timeline"]]
