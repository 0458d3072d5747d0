"""squeue, sacct, seff, sinfo, scontrol, scancel and sacctmgr."""

import os
import pwd
import re
import shlex
import time
from typing import Any

import pytest

from harness import wait_until
from harness.client import Client
from tasks import hold_memory, shell, until_exists

USER = pwd.getpwuid(os.geteuid()).pw_name
QUEUES = """
[queue main]
capacity = 50
default-for = everyone
[queue short]
capacity = 50
max-time = 1h
aliases = debug
"""


def lines(client: Client, command_line: str, **options: Any) -> list[str]:
    return client.slurm(*shlex.split(command_line), **options).stdout.splitlines()


def refusal(client: Client, command_line: str) -> str:
    result = client.slurm(*shlex.split(command_line), check=False)
    assert result.returncode == 1
    return result.stderr


def sbatch(agent: Client, options: str, script: str = "exec sleep 1000") -> int:
    return int(agent.slurm("sbatch", "--parsable", *shlex.split(options), "--wrap", script).stdout)


def state_of(agent: Client, job: object) -> list[str]:
    return lines(agent, f"squeue -h -t all -j {job} -o '%T %r'")


def test_squeue_folds_sorts_and_says_why_jobs_wait(start_agent):
    agent = start_agent(QUEUES)
    run = sbatch(agent, "-J a-rather-long-name -c 2 --mem 300M -t 90 --comment hello -A lab")
    array = sbatch(agent, "-J array -a 0-5,9%1 -t 50")
    held = sbatch(agent, "-J held -H -p short -t 30")
    after = sbatch(agent, f"-J after -d afterok:{run}")
    later = sbatch(agent, "-J later -b now+1day")
    agent.wait_running(run)
    agent.wait_running(array, 0)
    node = agent.call("ListNodes")["nodes"][0]["name"]
    title, *rows = lines(agent, "squeue")
    assert title == ("             JOBID PARTITION     NAME     USER ST       TIME  NODES "
                     "NODELIST(REASON)")
    assert [(row.split()[0], row.split()[4], row.split()[-1]) for row in rows] == [
        (f"{array}_[1-5,9%1]", "PD", "(JobArrayTaskLimit)"), (str(after), "PD", "(Dependency)"),
        (str(later), "PD", "(BeginTime)"), (str(run), "R", node), (f"{array}_0", "R", node),
        (str(held), "PD", "(JobHeldUser)")]
    assert lines(agent, f"squeue -h -j {run} -o '%l|%C|%m|%k|%a|%B|[%5j][%.20j]|%%'") == [
        f"1:30:00|2|300M|hello|lab|{node}|[a-rat][  a-rather-long-name]|%"]
    assert lines(agent, f"squeue -j {held} -O 'JobID:4,Name:.6,StateCompact:|,TimeLeft'") == [
        f"JOBI  NAMEST|{'TIME_LEFT':20}", f"{held:<4}  heldPD|{'30:00':20}"]
    assert lines(agent, f"squeue -hr -j {array} -S -i -o %K") == list("9543210")
    assert lines(agent, f"squeue -h -j {array + 3},{array}_9 -o '%i %A'") == [
        f"{array}_2 {array + 3}", f"{array}_9 {array}"]
    for choice, job in {"-p debug": held, "-n later,x": later, "-A lab": run,
                        f"--me -t R -w {node} -n a-rather-long-name": run}.items():
        assert lines(agent, f"squeue -h -o %i {choice}") == [str(job)]
    assert lines(agent, "squeue -h -o %E -n after") == [f"afterok:{run}(unfulfilled)"]
    assert lines(agent, "squeue -h -n held", env={
        "SQUEUE_FORMAT": "%j %V", "SQUEUE_NAMES": "later", "SLURM_TIME_FORMAT": "%Y"}) == [
            time.strftime("held %Y")]
    assert state_of(agent, sbatch(agent, f"-a 1-2 -d aftercorr:{array}")) == ["PENDING Dependency"]
    assert refusal(agent, "squeue -j 999") == "slurm_load_jobs error: Invalid job id specified\n"
    assert lines(agent, "squeue -h --jobs=999,999") == lines(agent, "squeue -h -j 998,999") == []
    assert lines(agent, "squeue -M hpc -n held -o %i") == ["CLUSTER: hpc", "JOBID", str(held)]
    assert lines(agent, "squeue -M hpc -n held -ho %i") == [str(held)]
    assert lines(agent, f"squeue -h -o %i -j 999,{run}") == [str(run)]
    assert "Invalid job state" in refusal(agent, "squeue -t nonsense")
    assert "format specification: !" in refusal(agent, "squeue -o %!")


def test_how_jobs_ended(agent):
    good = sbatch(agent, "-J good --mem 100 -t 1-2", "true")
    bad = sbatch(agent, "-J bad -a 1-2", "exit $((SLURM_ARRAY_TASK_ID * 3 - 3))")
    shot = sbatch(agent, "-J shot", "kill -USR1 $$")
    late = agent.submit("--time", "100ms", "sleep", 100)
    stranded = sbatch(agent, f"-d afterok:{shot}")
    for job in (good, bad, shot, late, stranded):
        agent.wait_ended(job)
    assert lines(agent, f"sacct -j {good}") == [
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        f"{good}                  good    default                     1  COMPLETED      0:0 ",
        f"{good}.batch           batch                                1  COMPLETED      0:0 "]
    assert lines(agent, "sacct -nXP -o jobid,JobIdRaw,stat,exit") == [
        f"{good}|{good}|COMPLETED|0:0", f"{bad}_1|{bad + 1}|COMPLETED|0:0",
        f"{bad}_2|{bad}|FAILED|3:0", f"{shot}|{shot}|FAILED|0:10", f"{late}|{late}|TIMEOUT|0:0",
        f"{stranded}|{stranded}|CANCELLED|0:0"]
    job, step = lines(agent, f"sacct -np --delimiter=, --units=G -o ReqMem,Time,MaxRSS -j {good}")
    assert job == "0.10G,1-02:00:00,," and re.fullmatch(r",,(0\.\d\dG|0),", step)
    assert lines(agent, f"sacct -nX -o State%4,JobName%-6 -j {good}") == ["COM+ good   "]
    assert lines(agent, "sacct -nXP -o JobName -s F,TO -S now-1hour -E now --name bad,good") == [
        "bad"]
    assert lines(agent, "sacct -n -S 2001-01-01 -E 2001-01-02") == lines(agent, "squeue -h") == []
    assert lines(agent, f"squeue -h -j {good}") == []
    since = time.strftime("%m%d", time.localtime(time.time() - 2 * 86400))
    assert lines(agent, f"sacct -nXP -o JobName --name good -S {since}") == ["good"]
    assert state_of(agent, stranded) == ["CANCELLED DependencyNeverSatisfied"]
    assert "JobState=FAILED" in agent.slurm("scontrol", "show", "jobid", "-dd", f"{bad}_2").stdout
    report = lines(agent, f"seff {good}")
    assert "State: COMPLETED (exit code 0)" in report and report[-1].endswith("of 100.00 MB")
    assert "-1" in refusal(agent, f"sacct -nu {USER} -o Account%256 '|' tail -1")
    assert '"nonsense"' in refusal(agent, "sacct -o nonsense")


@pytest.mark.fallback
def test_a_task_that_is_killed_for_its_memory(start_agent):
    agent = start_agent("[node]\ncpus = 2\nmemory = 1G\nmonitor-interval = 100ms\n")
    job = sbatch(agent, "--mem 64", shlex.join(hold_memory(150)))
    agent.wait_ended(job)
    assert lines(agent, f"sacct -nP -o State,ExitCode -j {job}") == ["OUT_OF_MEMORY|0:125"] * 2
    assert state_of(agent, job) == ["OUT_OF_MEMORY OutOfMemory"]
    assert lines(agent, "squeue -h -t OOM -o %t") == ["OOM"]
    assert lines(agent, "squeue -h -t F") == []


def test_a_job_is_listed_from_its_submission_on(agent):
    for _ in range(10):
        job = sbatch(agent, "", "true")
        assert len(state_of(agent, job)) == 1
        assert len(lines(agent, f"sacct -nX -j {job} -S now-1hour -E now")) == 1


def test_a_name_forges_no_row_and_no_field(agent):
    job = agent.submit_raw("true", hold=True, name="%i|é\n9 JobState=COMPLETED\x1b[2J")
    assert lines(agent, "sacct -nP -o JobName,State") == [
        r"%i\x7cé\n9 JobState=COMPLETED\x1b[2J|PENDING"]
    assert lines(agent, "squeue -ho '%j|%T'")[0].split("|")[1:] == ["PENDING"]
    assert lines(agent, "squeue -ho '%j %T'")[0].split()[1:] == ["PENDING"]
    assert lines(agent, "squeue -ho %4j") == ["%i|é"]
    (record,) = lines(agent, f"scontrol -o show job {job}")
    assert re.findall(r"JobState=(\w+)", record) == ["PENDING"]


def test_only_a_users_suspension_is_suspended_and_a_reclaim_is_no_end(start_agent):
    agent = start_agent("[queue default]\ncapacity = 0\n"
                        "[queue owner]\ncapacity = 100\nreclaim-within = 1s\ngrace = 0\n")
    paused, requeued, lost = (agent.submit("--on-reclaim", what, "sleep", 1000)
                              for what in ("suspend", "requeue", "cancel"))
    for job in (paused, requeued, lost):
        agent.wait_running(job)
    agent.slurm("scontrol", "suspend", paused)
    assert state_of(agent, paused) == ["SUSPENDED None"]
    agent.slurm("scontrol", "resume", paused)
    agent.wait_running(agent.submit("-q", "owner", "-c", 4, "--mem", "100M", "sleep", 1000))
    assert [state_of(agent, job) for job in (paused, requeued, lost)] == [
        ["RUNNING Paused"], ["PENDING Resources"], ["PREEMPTED Preempted"]]
    assert lines(agent, f"squeue -h -t S,PR -j {paused},{requeued}") == []
    assert lines(agent, f"sacct -nXP -o State -j {paused},{requeued}") == ["RUNNING", "PENDING"]
    assert lines(agent, f"sacct -nXPD -o State,Reason -j {requeued}") == [
        "REQUEUED|Preempted", "PENDING|Resources"]
    agent.slurm("scancel", requeued)
    assert state_of(agent, requeued) == ["CANCELLED None"]


def test_scancel_takes_ids_and_filters(agent):
    array = sbatch(agent, "-J array -a 0-499%1")
    other = sbatch(agent, "-H")
    agent.wait_running(array, 0)
    agent.slurm("scancel", f"{array}_3", f"{array}_[5-6,8]", array + 2, 9999)
    assert lines(agent, f"squeue -h -t PD -j {array} -o %K") == ["2,4,7,9-499%1"]
    agent.slurm("scancel", "")
    agent.slurm("scancel", "-t", "PENDING", "-n", "array")
    assert lines(agent, "squeue -h -S i -o %i") == [f"{array}_0", str(other)]
    assert "pending" in refusal(agent, f"scancel -s USR1 {other}")
    assert "Invalid job id specified" in refusal(agent, "scancel -s USR1 9999")
    assert "No job identification" in refusal(agent, "scancel")
    assert "step" in refusal(agent, f"scancel {other}.0")
    agent.slurm("scancel", "-u", USER)
    wait_until(lambda: not lines(agent, "squeue -h"), "the jobs to end")
    agent.slurm("scancel", array, other)


def test_a_signal_spares_the_script_unless_it_is_asked_for(agent):
    job = sbatch(agent, "", "trap 'echo USR1' USR1; trap 'echo USR2; exit' USR2; echo ready; "
                            + until_exists("never"))
    wait_until(lambda: agent.output(job), "the traps")
    agent.slurm("scancel", job, "--signal", "USR1")
    agent.slurm("scancel", "-b", "-s", "SIGUSR2", job)
    agent.wait_ended(job)
    assert agent.output(job).split() == ["ready", "USR2"]


def test_scontrol_changes_jobs_and_refuses_what_it_cannot_do(start_agent):
    agent = start_agent(QUEUES)
    job = sbatch(agent, "-H -t 10")
    agent.slurm("scontrol", "update", f"JobId={job}", "TimeLimit+=20", "name=other", "NumCPUs=2",
                "Partition=debug", "MinMemoryNode=1G")
    assert lines(agent, "squeue -ho '%l %j %C %P %m'") == ["30:00 other 2 short 1G"]
    assert "not supported: Comment=x" in refusal(agent, f"scontrol update JobId={job} Comment=x")
    assert refusal(agent, f"scontrol requeue {job}") == f"Job is pending execution for job {job}\n"
    agent.slurm("scontrol", "release", job)
    agent.wait_running(job)
    assert "no longer pending" in refusal(agent, f"scontrol update JobId={job} NumCPUs=1")
    agent.slurm("scontrol", "requeuehold", job)
    wait_until(lambda: state_of(agent, job) == ["PENDING JobHeldUser"]
               or state_of(agent, job) == ["PENDING JobHeldAdmin"], "the job to be held")
    record = dict(re.findall(r"(\S+?)=(\S*)", agent.slurm("scontrol", "show", "job", job).stdout))
    assert (record["Restarts"], record["StdOut"]) == ("1", str(agent.work / f"slurm-{job}.out"))
    assert refusal(agent, "scontrol hold 999") == "Invalid job id specified for job 999\n"

    failing = agent.submit(*shell("test -e mended"))
    agent.wait_ended(failing)
    (agent.work / "mended").touch()
    agent.slurm("scontrol", "requeue", failing)
    agent.wait_state(failing, "succeeded")
    assert "already finished" in refusal(agent, f"scontrol requeue {failing}")


def test_scontrol_moves_a_start_extends_a_limit_and_shows_the_step(agent):
    job = sbatch(agent, "-t 10 -b now+1day")
    agent.slurm("scontrol", "update", f"JobId={job}", "StartTime=2060-02-03T04:05")
    assert lines(agent, "squeue -ho '%S %r'") == ["2060-02-03T04:05:00 BeginTime"]
    assert lines(agent, "scontrol show step") == ["No job steps in the system"]
    agent.slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    agent.wait_running(job)
    agent.slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2:00:00")
    assert lines(agent, "squeue -ho %l") == ["2:00:00"]
    for name in ("", job, f"{job}.batch"):
        (record,) = lines(agent, f"scontrol -o show step {name}")
        assert record.startswith(f"StepId={job}.batch ") and " State=RUNNING " in record
    missing = agent.slurm("scontrol", "show", "step", f"{job}.0", check=False)
    assert (missing.returncode, missing.stdout) == (1, f"Job step {job}.0 not found\n")
    for words in ("write batch_script", "top", "listpids"):
        assert f"{words.split()[0]} is not supported: " in refusal(agent, f"scontrol {words} {job}")


def test_a_task_that_requeues_itself_hears_that_it_worked(agent):
    job = sbatch(agent, "-a 3 --open-mode=append", """trap : TERM
        if [ -z "$SLURM_RESTART_COUNT" ]; then
            scontrol requeue ${SLURM_ARRAY_JOB_ID}_3; echo $?
        fi""")
    agent.wait_ended(job)
    assert agent.output(job).splitlines()[0] == "0"
    assert lines(agent, f"sacct -nXPD -o State -j {job}") == ["REQUEUED", "COMPLETED"]


def test_partitions_and_nodes(start_agent):
    agent = start_agent(QUEUES)
    node = agent.call("ListNodes")["nodes"][0]["name"]
    assert lines(agent, "sinfo") == ["PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
                                     f"main*        up   infinite      1   idle {node}",
                                     f"short        up    1:00:00      1   idle {node}"]
    agent.wait_running(sbatch(agent, "-c 3 -A physics"))
    assert lines(agent, "sinfo -h -p debug -o '%R %t %C %m'") == ["short mix 3/1/0/4 4096"]
    assert lines(agent, "sinfo -h -o %N") == [node]
    assert "MaxTime=01:00:00" in agent.slurm("scontrol", "show", "partition=debug").stdout
    agent.slurm("scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=fans")
    assert "State=MIXED+DRAIN" in agent.slurm("scontrol", "show", "node", node).stdout
    assert "Reason=fans" in agent.slurm("scontrol", "show", "node", node).stdout
    assert lines(agent, "sinfo -hR -O Reason:/,StateComplete:") == ["fans/mixed+drain"]
    assert lines(agent, "sinfo -hN -t drain -o %T") == ["draining"] * 2
    agent.slurm("scontrol", "update", f"NodeName={node}", "State=RESUME")
    assert lines(agent, "sinfo -hR") == []
    assert lines(agent, "scontrol ping") == [f"Slurmctld(primary) at {node} is UP"]
    accounts = lines(agent, f"sacctmgr -n -s list user {USER} format=account%20",
                     env={"SBATCH_ACCOUNT": "new"})
    assert {"new", "physics", "main", "debug"} <= {line.strip() for line in accounts}
    assert "only lists" in refusal(agent, "sacctmgr add user x")


def test_what_needs_no_agent(offline):
    assert lines(offline, "scontrol show hostnames 'n[01-03,7],r[1-2]x[3-4]'") == [
        "n01", "n02", "n03", "n7", "r1x3", "r1x4", "r2x3", "r2x4"]
    assert lines(offline, "scontrol show hostnames", env={"SLURM_JOB_NODELIST": "a"}) == ["a"]
    assert lines(offline, "scontrol show hostlist n09,n10,n12,m7") == ["n[09-10,12],m7"]
    assert "Invalid hostlist" in refusal(offline, "scontrol show hostnames 'n[1-99999999]'")
    assert "MinJobAge               = 300 sec" in lines(offline, "scontrol show config")


@pytest.mark.parametrize("choice", ["-j 7", "-p main"])
def test_an_agent_that_is_away_does_not_look_like_a_job_that_is_gone(offline, choice):
    assert refusal(offline, f"squeue -h {choice}").startswith(
        "slurm_load_jobs error: Unable to contact slurm controller")


@pytest.mark.parametrize("line", ["sacct", "sacct -r main", "scancel 7", "seff 7"])
def test_other_commands_say_in_their_own_name_that_the_agent_is_away(offline, line):
    assert refusal(offline, line).startswith(
        f"{line.split()[0]}: error: Unable to contact slurm controller")
