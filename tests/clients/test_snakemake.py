"""Debian's Snakemake with --slurm, unmodified."""

import signal
from pathlib import Path

import pytest

from borrowing import reasons_of
from harness import scaled, wait_until


def start(agent, rules, *options):
    (agent.work / "Snakefile").write_text(rules)
    return agent.popen("--slurm", "--jobs=4", "--max-status-checks-per-second=1",
                       "--scheduler=greedy", *options, program=Path("/usr/bin/snakemake"),
                       env={**agent.slurm_path(), "USER": "root"})


def finish(snakemake):
    return snakemake.communicate(timeout=scaled(120))[1]


PIPELINE = """
rule all:
    input: "total", "broken"

rule count:
    output: "count-{n}"
    threads: 2
    resources: mem_mb=500, runtime=5
    shell: "echo {wildcards.n} $SLURM_CPUS_PER_TASK >{output}"

rule total:
    input: "count-1", "count-2"
    output: "total"
    shell: "cat {input} >{output}"

rule broken:
    output: "broken"
    shell: "echo the reason >&2; exit 3"
"""


@pytest.mark.quick
def test_a_pipeline_goes_on_beside_a_failing_step(agent):
    snakemake = start(agent, PIPELINE, "--keep-going")
    log = finish(snakemake)
    assert snakemake.returncode == 1, log
    assert (agent.work / "total").read_text() == "1 2\n2 2\n", log
    assert log.count("SLURM status is: 'FAILED'") == 1, log
    [failed] = (agent.work / ".snakemake/slurm_logs/rule_broken").iterdir()
    assert "the reason" in failed.read_text()
    assert agent.job(int(failed.stem))["state"] == "failed"


HUNGRY = """
rule hungry:
    output: "fed"
    resources: mem_mb=lambda wildcards, attempt: 300 * attempt ** 2
    shell: "python3 -c 'import time; held = b\\"x\\" * (400 << 20); time.sleep(3)' && touch fed"
"""


def test_a_step_that_runs_out_of_memory_is_tried_again_with_more(agent):
    snakemake = start(agent, HUNGRY, "--retries=1")
    log = finish(snakemake)
    assert snakemake.returncode == 0, log
    assert "SLURM status is: 'OUT_OF_MEMORY'" in log
    assert [reasons_of(agent, job) for job in (1, 2)] == [["out-of-memory"], ["exited"]]
    assert (agent.work / "fed").exists()


def test_an_interrupt_cancels_the_jobs(agent):
    # Snakemake forgets a job for as long as it is asking after it, so it is made to ask seldom.
    snakemake = start(agent, 'rule slow:\n    output: "never"\n    shell: "touch up; sleep 1000"\n',
                      "--max-status-checks-per-second=0.1")
    wait_until((agent.work / "up").exists, "the step to start")
    snakemake.send_signal(signal.SIGINT)
    finish(snakemake)
    assert agent.wait_ended(1)["reason"] == "cancelled"
