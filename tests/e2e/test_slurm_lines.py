"""The lines that Nextflow, batchspawner and Snakemake's plug-in run, and what each reads of the
answers. tests/clients/ has the clients that can be installed."""

import os
import pwd
import re
import socket
import time
from pathlib import Path

from harness import wait_until

USER = pwd.getpwuid(os.geteuid()).pw_name
UUID = "0b9f6a52-3c1e-4d7a-9f10-5e2c8d4b7a31"


def sh(agent, line, **options):
    return agent.cli("-c", line, program=Path("/bin/sh"),
                     env={**agent.slurm_path(), **options.pop("env", {})}, **options)


def nextflow_submit(agent, body, *directives):
    head = ("-J nf-ALIGN_(1)", f"-o {agent.work}/.command.log", "--no-requeue",
            "--signal B:USR2@30", *directives)
    (agent.work / ".command.run").write_text(
        "#!/bin/bash\n" + "".join(f"#SBATCH {each}\n" for each in head) + body)
    answer = sh(agent, "sbatch .command.run").stdout
    return int(re.fullmatch(r"Submitted batch job (\d+)\n", answer)[1])


def nextflow_states(agent, options=""):
    rows = sh(agent, f"squeue --noheader -o '%i %t' -t all {options} -u {USER}").stdout
    return dict(row.split(" ") for row in rows.splitlines())


def test_nextflow_follows_its_tasks_to_their_ends(agent):
    done = nextflow_submit(agent, "echo aligned", "-c 2", "-t 48:00:00", "--mem 2048M",
                           "-p default", "-A lab")
    agent.wait_ended(done)
    assert (agent.work / ".command.log").read_text() == "aligned\n"
    failed = nextflow_submit(agent, "exit 1", "--mem-per-cpu 100M")
    agent.wait_ended(failed)
    running = nextflow_submit(agent, "trap 'echo 143 >.exitcode; exit' TERM; touch up\n"
                                     "sleep 1000 & wait", "-c 4")
    wait_until((agent.work / "up").exists, "the task to start")
    waiting = nextflow_submit(agent, "true")
    states = {str(done): "CD", str(failed): "F", str(running): "R", str(waiting): "PD"}
    for options in ("", "-p default", "--only-job-state"):
        assert nextflow_states(agent, options) == states

    sh(agent, f"scancel {waiting} {running}")
    agent.wait_ended(running)
    assert (agent.work / ".exitcode").read_text() == "143\n"
    assert nextflow_states(agent) == {**states, str(running): "CA", str(waiting): "CA"}
    agent.wait_logged(f"cancelled job {running}")
    assert re.findall(r"cancelled job (\d+)", agent.log()) == [str(waiting), str(running)]


def test_nextflow_finds_each_task_of_an_array(agent):
    job = nextflow_submit(agent, "touch task-$SLURM_ARRAY_TASK_ID", "--array 0-2", "-o /dev/null")
    agent.wait_ended(job)
    assert nextflow_states(agent) == {f"{job}_{index}": "CD" for index in range(3)}
    assert sorted(path.name for path in agent.work.glob("task-*")) == ["task-0", "task-1", "task-2"]


def test_a_reclaim_does_not_run_a_task_of_nextflow_twice(start_agent):
    agent = start_agent("[node]\ncpus = 1\nmemory = 4G\n[queue owner]\ncapacity = 100%\n"
                        "reclaim-within = 3s\n[queue default]\ncapacity = 0%\n")
    job = nextflow_submit(agent, "trap 'echo $? >.exitcode; exit 143' TERM USR2; touch up\n"
                                 "sleep 1000 & wait")
    wait_until((agent.work / "up").exists, "the task to start")
    agent.submit("-q", "owner", "true")
    agent.wait_ended(job)
    assert (agent.work / ".exitcode").exists()
    assert len(agent.task(job)["attempts"]) == 1
    assert nextflow_states(agent)[str(job)] in ("PR", "F", "CA")


SPAWNER_SCRIPT = """#!/bin/bash
#SBATCH --output={home}/jupyterhub_slurmspawner_%j.log
#SBATCH --job-name=spawner-jupyterhub
#SBATCH --chdir={home}
#SBATCH --export=PATH,JUPYTERHUB_API_TOKEN,CAPSCHED_SOCKET,CAPSCHED_TEST_DIRECTORY
#SBATCH --get-user-env=L
#SBATCH --partition=default
#SBATCH --time=8:00:00
#SBATCH --mem=1gb
#SBATCH --cpus-per-task=4

set -euo pipefail
trap 'echo SIGTERM received' TERM
srun sh -c 'echo "$JUPYTERHUB_API_TOKEN/${{SECRET:-}}"; exec sleep 1000'
"""


def test_batchspawner_starts_finds_and_stops_a_server(agent):
    def spawn():
        answer = sh(agent, "sbatch --parsable", input=SPAWNER_SCRIPT.format(home=agent.work),
                    env={"JUPYTERHUB_API_TOKEN": "token", "SECRET": "the hub's"})
        return int(answer.stdout.splitlines()[-1].split(";")[0])

    def poll(job):
        return sh(agent, f"squeue -h -j {job} -o '%T %B'", check=False)

    server, second = spawn(), spawn()
    log = agent.work / f"jupyterhub_slurmspawner_{server}.log"
    wait_until(lambda: log.exists() and "token/\n" in log.read_text(), "the server to start")
    assert poll(server).stdout.split() == ["RUNNING", socket.gethostname().split(".")[0]]
    assert poll(second).stdout.startswith("PENDING ")

    agent.stop()
    assert poll(server).stderr.startswith(
        "slurm_load_jobs error: Unable to contact slurm controller")
    agent.start()

    for job in (second, server):
        sh(agent, f"scancel {job}")
        agent.wait_ended(job)
        assert not re.match("PENDING|CONFIGURING|RUNNING|COMPLETING", poll(job).stdout)
    assert "SIGTERM received" in log.read_text()


def test_the_snakemake_plug_in_learns_about_the_site(agent):
    config = sh(agent, "scontrol show config").stdout
    assert int(re.search(r"MinJobAge\s*=\s*(\d+) sec", config)[1]) >= 120
    assert int(re.search(r"MaxArraySize\s*=\s*(\d+)", config)[1]) >= 1001
    assert sh(agent, "sinfo -o %P").stdout.split() == ["PARTITION", "default*"]
    guess = agent.slurm("sacct", "-nu", USER, "-o", "Account%256", "|", "tail", "-1", check=False)
    assert guess.returncode != 0
    assert sh(agent, f"sacctmgr -n -s list user {USER} format=account%256").stdout.split()


def test_the_snakemake_plug_in_follows_its_jobs_by_name(agent):
    def submit(command):
        answer = sh(agent, f"sbatch --parsable --job-name {UUID} --output {agent.work}/%j.log "
                           "--export=ALL --comment rule_map_wildcards_A -p default -t 10 --mem 500 "
                           f"--ntasks=1 --cpus-per-task=2 -D {agent.work} "
                           f"--wrap=\"srun -n1 --cpu-bind=q --cpus-per-task=2 {command}\"")
        return int(answer.stdout.split(";")[0])

    def states(line):
        return dict(row.split("|") for row in sh(agent, line).stdout.splitlines())

    agent.submit("true")
    good, bad, slow = submit("printenv SLURM_JOB_ID"), submit("false"), submit("sleep 1000")
    agent.wait_ended(good)
    agent.wait_ended(bad)
    agent.wait_running(slow)
    assert (agent.work / f"{good}.log").read_text() == f"{good}\n"
    since = time.strftime("%Y-%m-%dT%H:00", time.localtime(time.time() - 2 * 86400))
    polls = ("sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State "
             f"--starttime {since} --endtime now --name {UUID}",
             f"squeue '--format=%i|%T' --states=all --noheader --name {UUID}")
    expected = {str(good): "COMPLETED", str(bad): "FAILED", str(slow): "RUNNING"}
    assert [states(poll) for poll in polls] == [expected] * 2

    sh(agent, f"scancel {slow} {good}")
    agent.wait_ended(slow)
    assert [states(poll)[str(slow)] for poll in polls] == ["CANCELLED"] * 2
    sh(agent, f"sacct -j {bad}.0 --format=Reason --noheader")
    header, row = sh(agent, f"sacct -X --parsable2 -j {good} --format=JobID,JobName,Comment,"
                            "Elapsed,TotalCPU,NNodes,NCPUS,MaxRSS,ReqMem").stdout.splitlines()
    report = dict(zip(header.split("|"), row.split("|")))
    assert [report[column] for column in ("Comment", "NNodes", "NCPUS", "ReqMem")] == \
        ["rule_map_wildcards_A", "1", "2", "500M"]


def test_a_tool_that_reads_both_streams_as_one_gets_only_the_id_or_an_error(start_agent):
    agent = start_agent("[queue owner]\ncapacity = 100%\n[queue default]\ncapacity = 0%\n")
    line = "sbatch -A lab -C fast -p default --mem 1000 --wrap=true"
    notes = sh(agent, line).stderr
    assert "borrowed" in notes and "--account" in notes
    assert sh(agent, f"{line} 2>&1").stdout == "Submitted batch job 2\n"
    assert sh(agent, f"{line} --parsable --wait >both 2>&1; cat both").stdout == "3\n"
    assert "no job 99" in sh(agent, f"{line} -d afterok:99 2>&1", check=False).stdout
