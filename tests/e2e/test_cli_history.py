"""history and usage."""

import csv
import datetime

import pytest


def rows(client, *arguments):
    return list(csv.DictReader(client.cli(*arguments, "--csv").stdout.splitlines()))


def test_an_empty_history_is_still_well_formed(agent):
    assert (agent.json("history"), agent.json("usage")) == ([], [])
    assert agent.cli("history", "--csv").stdout.startswith("job,task,attempt,")


def test_history_has_every_attempt_and_keeps_names_as_text(agent):
    names = ['=cmd("x",1)', "+1", "@a", "line\nbreak"]
    for name in names:
        agent.wait_ended(agent.submit("-J", name, "--retries", "1", "false"))
    found = rows(agent, "history")
    assert [(row["attempt"], row["exit_code"]) for row in found] == [("1", "1"), ("2", "1")] * 4
    assert [row["name"] for row in found[::2]] == ["'" + names[0], "'+1", "'@a", r"line\nbreak"]
    assert len(agent.cli("history").stdout.splitlines()) == 1 + 8


def test_json_history_has_all_tasks_and_can_be_replayed(agent):
    agent.cli("wait", agent.submit("-a", "1-3", "true"))
    agent.cli("drain")
    agent.submit("-a", "1-2500", "true")
    (agent.work / "history.json").write_text(agent.cli("history", "--json").stdout)
    assert [len(job["tasks"]) for job in agent.json("history")] == [3, 2500]
    events = agent.cli("simulate", "--config", agent.config_file, "--events", "history.json").stdout
    assert events.count('"finish"') == 3


def test_since_takes_durations_and_dates(agent):
    agent.cli("wait", agent.submit("true"))
    later = datetime.date.today() + datetime.timedelta(days=2)
    for when, count in [("1h", 1), ("2d ago", 1), ("yesterday", 1), ("2020-01-31 14:00", 1),
                        ("0", 0), (later.isoformat(), 0)]:
        assert len(rows(agent, "history", "--since", when)) == count, when


def test_usage_sums_what_was_booked_lost_and_met(start_agent):
    agent = start_agent("[node]\ncpus = 4\nmemory = 4G\nresource.gpu = 2\n"
                        "[defaults]\nreclaim-within = 30s\ngrace = 30s\n"
                        "[queue owner]\n[queue default]\n")
    borrower = agent.submit("-c", "4", "--mem", "2G", "--gpus", "0.5", "--on-reclaim", "cancel",
                            "sleep", "600")
    agent.wait_running(borrower)
    agent.cli("wait", agent.submit("-q", "owner", "true"))
    attempt = agent.wait_ended(borrower)
    seconds = attempt["ended"] - attempt["started"]

    default, owner = agent.json("usage")
    assert default["booked_seconds"] == \
        pytest.approx({"cpus": 4 * seconds, "memory": 2**31 * seconds, "gpu": seconds / 2}, 0.01)
    assert default["lost_cpu_seconds"] == default["booked_seconds"]["cpus"]
    assert [(each["reclaimed_attempts"], each["deadlines_met"], each["deadlines_missed"])
            for each in (default, owner)] == [(1, 0, 0), (0, 1, 0)]
    assert float(rows(agent, "usage")[0]["cpu_hours"]) == pytest.approx(seconds / 900, abs=2e-6)
    [user] = agent.json("usage", "--by", "user")
    assert (user["queue"], user["attempts"]) == (None, 2)


def test_usage_counts_only_the_part_of_an_attempt_after_since(agent):
    job = agent.submit("sleep", "1.1")
    attempt = agent.wait_ended(job)
    second = int(attempt["ended"])
    since = datetime.datetime.fromtimestamp(second).isoformat()
    [account] = agent.json("usage", "--since", since)
    assert account["booked_seconds"]["cpus"] == pytest.approx(attempt["ended"] - second, abs=1e-4)
