"""dask-jobqueue, unmodified."""

import pytest

import conda

pytestmark = conda.required


@pytest.mark.quick
def test_scaling_up_computing_and_scaling_down(agent):
    assert conda.result(conda.start(agent, "use_dask.py")) == {
        "rows": ["dask-worker RUNNING 1 10:00"] * 2, "jobs": [1, 2], "sum": 328350,
        "sum_on_one": 45}
    assert agent.call("ListJobs")["jobs"] == []
    assert sorted(log.name for log in (agent.work / "logs").iterdir()) == [
        f"dask-worker-{job}.{stream}" for job in (1, 2) for stream in ("err", "out")]
