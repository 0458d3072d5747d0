"""Outside use in capsched simulate."""

import pytest

from test_simulate import HALVES, NODE, events, lines, moments, run, submit, summary

GIB = 1 << 30


def outside(at, name, **members):
    return {"at": at, "outside": name, **members}


def of_outside(happened):
    return [(each["event"], each["mem"] // GIB, each.get("reason"))
            for each in happened if each["job"] is None]


def test_a_job_waits_for_a_login_and_misses_its_deadline_for_it(offline):
    workload = lines(NODE, outside(0, "alice", queue="a", cpus=1, mem="3G", runtime=300),
                     submit(10, "owner", "b", mem="2G", runtime=50))
    happened = events(offline, HALVES, workload)
    assert happened[0] == {"at": 0, "event": "outside-start", "job": None, "task": None,
                           "queue": "a", "user": "alice", "unit": None, "node": "n1", "cpus": 1,
                           "mem": 3 * GIB, "gpus": 0}
    assert moments(happened, "start", "owner") == moments(happened, "outside-end", None) == [300]
    result = summary(offline, HALVES, workload)
    assert result["a"]["outside"]["seconds"] == {"cpus": 300, "memory": 900 * GIB, "gpu": 0}
    assert result["b"]["outside"]["deadlines_missed"] == result["b"]["deadlines_missed"] == 1
    assert ["a", "0.08", "0.25", "0", "0"] in \
        [line.split() for line in run(offline, HALVES, workload).stdout.splitlines()]


def test_a_reclaim_ends_only_as_much_as_it_takes(offline):
    config = HALVES.replace("[queue a]\n", "[queue a]\nreclaim-outside = yes\n")
    workload = lines(NODE, outside(0, "alice", queue="a", mem="1G"),
                     outside(0, "alice", queue="a", mem="2G", runtime=1000),
                     submit(10, "owner", "b", mem="2G", runtime=50))
    happened = events(offline, config, workload)
    assert [each for each in of_outside(happened) if each[0] == "outside-end"] == \
        [("outside-end", 2, "reclaimed")]
    [ended] = moments(happened, "outside-end", None)
    assert moments(happened, "outside-warn", None)[0] <= ended - 10
    assert moments(happened, "start", "owner") == [ended] and ended <= 70
    assert summary(offline, config, workload)["a"]["outside"]["reclaimed"] == 1


def test_outside_use_takes_an_idle_gpu_and_keeps_tasks_off_it(offline):
    gpu = {"resources": {"gpu": 1}}
    happened = events(offline, "", lines(
        {**NODE, "resources": {"gpu": 2}}, submit(0, "first", **gpu),
        outside(1, "alice", gpus=1, runtime=99), submit(2, "second", **gpu)))
    assert moments(happened, "start", "second") == [100]


def test_a_user_has_a_default_queue_and_a_unit_has_none(offline):
    happened = events(offline, HALVES + "default-for = @lab\n", lines(
        NODE, outside(0, "alice", groups="lab", cpus=1), outside(0, "bob", cpus=1),
        outside(0, "db.service", unit=True, groups="lab", cpus=1)))
    assert [each["queue"] for each in happened] == ["b", None, None]


@pytest.mark.parametrize("members, cause", [
    ({}, "needs cpus, mem or gpus"),
    ({"mem": "lots"}, 'mem: "lots"'),
    ({"cpus": 1, "runtime": 0}, "runtime must be more than 0"),
    ({"gpu": 1}, "an outside line has no member 'gpu'; did you mean 'gpus'?"),
    ({"cpus": 1}, "there are several nodes"),
    ({"cpus": 1, "node": "n3"}, "there is no node 'n3'"),
    ({"gpus": 1, "node": "n1"}, "more than the 0 whole GPUs"),
    ({"cpus": 1, "node": "n1", "queue": "c"}, "There is no queue c")])
def test_a_bad_line_is_refused_before_anything_is_played(offline, members, cause):
    result = run(offline, HALVES, lines(NODE, {**NODE, "node": "n2"}, submit(0, "j", "a"),
                                        outside(5, "alice", **members)), "--events", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "workload:4: " in result.stderr and cause in " ".join(result.stderr.split())
