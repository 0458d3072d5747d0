"""submitit, unmodified."""

import pytest

import conda
from borrowing import reasons_of
from harness import wait_until

pytestmark = conda.required


def use(agent, work):
    return conda.start(agent, "use_submitit.py", work)


@pytest.mark.quick
def test_a_map(agent):
    seen = conda.result(use(agent, "map_array"))
    assert seen["results"] == [[4, "1_0", True], [25, "1_1", True], [168, "1_2", True]]
    assert seen["states"] == ["COMPLETED"] * 3


def test_a_job_of_two_ranks(agent):
    assert conda.result(use(agent, "ranks")) == [[0, 2], [1, 2]]


@pytest.mark.quick
def test_a_failure(agent):
    seen = conda.result(use(agent, "failure"))
    assert "ZeroDivisionError" in seen["error"]
    assert seen["state"] == "FAILED"


def assert_went_on_from_its_checkpoint(seen, case):
    assert seen["steps"] > 0
    assert (seen["id"], seen["restarts"], seen["state"]) == ("1", "1", "COMPLETED")
    assert f"this job is {case}" in seen["log"]


def test_a_timeout_checkpoints_and_requeues(agent):
    assert_went_on_from_its_checkpoint(conda.result(use(agent, "timeout")), "timed-out")
    assert reasons_of(agent, 1) == ["requeued", "exited"]


@pytest.mark.quick
def test_a_reclaim_is_a_preemption(start_agent):
    agent = start_agent("[node]\ncpus = 1\nmemory = 4G\n[queue owner]\ncapacity = 100%\n"
                        "reclaim-within = 20s\n[queue default]\ncapacity = 0%\n")
    client = use(agent, "reclaim")
    wait_until((agent.work / "training").exists, "the training to begin")
    assert agent.wait_ended(agent.submit("-q", "owner", "true"))["exit_code"] == 0
    assert_went_on_from_its_checkpoint(conda.result(client), "preempted")
    assert len(reasons_of(agent, 1)) == 2
