"""sbatch, and #SBATCH lines under capsched's own verbs."""

import json
import os
import pwd
import signal
import socket
import subprocess
import threading
import time
from typing import Any, Optional

import pytest

from harness.client import Client
from harness.waiting import wait_until

M = 2**20
SITE = {
    "ListQueues": {"queues": [{"path": "lab", "leaf": False},
                              {"path": "lab.short", "leaf": True, "aliases": ["debug"]},
                              {"path": "main", "leaf": True}]},
    "ListNodes": {"nodes": [{"name": "n07", "capacity": {"cpus": 8, "memory": 4096 * M}}]},
    "ListTasks": {"rows": []},
    "Submit": {"id": 7, "queue": "main", "notes": []},
}


def translate(client: Client, command: str, *arguments: object,
              **options: Any) -> tuple[subprocess.CompletedProcess, Optional[dict[str, Any]]]:
    """Runs sbatch or a verb against a stand-in agent. Returns the result, and any submission."""
    submitted = []

    def serve(listener: socket.socket) -> None:
        while True:
            try:
                connection = listener.accept()[0]
            except OSError:
                return
            with connection:
                data = b""
                while chunk := connection.recv(65536):
                    data += chunk
                    if data.endswith(b"\0"):
                        call, data = json.loads(data[:-1]), b""
                        method = call["method"].split(".")[-1]
                        submitted.extend([call["parameters"]] if method == "Submit" else [])
                        connection.sendall(
                            json.dumps({"parameters": SITE[method]}).encode() + b"\0")

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(client.socket))
        listener.listen()
        server = threading.Thread(target=serve, args=[listener], daemon=True)
        server.start()
        run = client.slurm if command == "sbatch" else client.cli
        result = run(command, *arguments, check=False, **options)
        listener.shutdown(socket.SHUT_RDWR)
        server.join()
    client.socket.unlink()
    return result, submitted[0] if submitted else None


def request_of(client: Client, *arguments: object, **options: Any) -> dict[str, Any]:
    result, request = translate(client, *arguments, **options)
    assert request and result.returncode == 0, result.stderr
    return request


def wrapped(client: Client, words: str, **options: Any) -> dict[str, Any]:
    return request_of(client, "sbatch", "--wrap=true", *words.split(), **options)


def write(client: Client, header: str, body: str = "true") -> None:
    (client.work / "job.sh").write_bytes(f"#!/bin/sh\n{header}\n{body}\n".encode())


def variables(lines: list[str]) -> dict[str, str]:
    return dict(line.split("=", 1) for line in lines if "=" in line)


def sbatch(agent: Client, *arguments: object, **options: Any) -> int:
    return int(agent.slurm("sbatch", "--parsable", *arguments, **options).stdout)


def output_of(agent: Client, *arguments: object, **options: Any) -> str:
    job = sbatch(agent, "--wait", *arguments, **options)
    return agent.output(job)


def test_options_add_up_to_resources(offline):
    for words, resources in {
        "": {"cpus": 1},
        "-n 3 -c2 --mem-per-cpu=100": {"cpus": 6, "memory": 600 * M},
        "-N 1-4 --ntasks-per-node 3 --mem 2gb": {"cpus": 3, "memory": 2048 * M},
        "-n 2 --ntasks-per-node 4": {"cpus": 2},
        "--nodes=-4 -n 2": {"cpus": 2},
        "--mincpus 3 -c 2": {"cpus": 3},
        "-O -n 16 -c 2": {"cpus": 2},
        "--mem=0": {"cpus": 1, "memory": 4096 * M},
        "--gres gpu": {"cpus": 1, "gpu": 1},
        "--gres=gpu:a100:2,Map_Slot:3 -L matlab@db:2,nx":
            {"cpus": 1, "gpu": 2, "map-slot": 3, "matlab": 2, "nx": 1},
        "-G 2 --cpus-per-gpu 3 --mem-per-gpu 1G": {"cpus": 6, "gpu": 2, "memory": 2048 * M},
        "-n 3 --gpus-per-task 1": {"cpus": 3, "gpu": 3},
        "--gpus-per-node v100:2 --ntasks-per-gpu 2": {"cpus": 4, "gpu": 2},
        "-n 3 --ntasks-per-gpu 2": {"cpus": 3, "gpu": 2},
        "-n 2 --tres-per-task cpu=3,gres/gpu=1": {"cpus": 6, "gpu": 2},
        "--gres=gpu:0 -w n07 -x n[01-06,9],login": {"cpus": 1},
    }.items():
        assert wrapped(offline, words)["resources"] == resources, words


def test_options_become_parameters(offline):
    for words, expected in {
        "": {"name": "wrap", "output": "slurm-%i.out", "output_mode": None,
             "labels": ["submitted-by=sbatch"], "time_limit": None},
        "-t 0 --nice -H --exclusive": {"time_limit": None, "priority": -100, "hold": True,
                                       "exclusive": True},
        "-t1 --open=append": {"time_limit": 60, "output_mode": "append"},
        "--open-mode=truncate": {"output_mode": "truncate"},
        "-p gpu,debug,main": {"queue": "debug"},
        "-a [1-9:2]%3": {"array": {"first": 1, "last": 9, "step": 2, "at_once": 3},
                         "output": "slurm-%j_%a.out"},
        "-d afterok:1:2,afternotok:3,after:4,aftercorr:5_*,6,singleton":
            {"after": [1, 2], "after_failure": [3], "after_start": [4], "after_each": [5],
             "after_any": [6], "singleton": True},
        "--no-requeue --requeue": {"no_requeue": None},
        "-a 1 -o %x-%J-%A-%3a-%2t-%q-%%-% -e none":
            {"output": "%x-%i-%j-%3a-00-%%q-%%-%%", "error": "/dev/null"},
        r"-o a\%j -e %a": {"output": "a%%j", "error": "4294967294"},
        "-A lab --comment=a=b -n 2 --mem-per-cpu 1":
            {"labels": ["account=lab", "comment=a=b", "ntasks=2", f"mem-per-cpu={M}",
                        "submitted-by=sbatch"]},
        "--signal USR1": {"limit_signal": signal.SIGUSR1, "limit_signal_before": 60,
                          "limit_signal_to": "steps", "reclaim_signal": signal.SIGUSR1},
        "--signal B:USR2@30 --no-requeue": {"limit_signal_before": 30, "reclaim_signal": None,
                                            "limit_signal_to": "script", "no_requeue": True},
        "--signal USR2@90 --wckey submitit -t 10": {"reclaim_signal": None},
        "--signal USR2@90 --wckey submitit -t 11": {"reclaim_signal": signal.SIGUSR2},
    }.items():
        request = wrapped(offline, words)
        assert {key: request.get(key) for key in expected} == expected, words


def test_what_cannot_be_honoured_is_refused_with_its_line(offline):
    for line, cause in {
        "-N 2": "more than one node", "-n 8 --ntasks-per-node=4": "more than one node",
        "hetjob": "several components", "-d afterok:1?afterok:2": "all of its dependencies",
        "-d after:1+5": "--begin", "-d aftercorr:7_3": "whole jobs", "-d soon": "none of",
        "--mem=1.5G": "no whole size", "--mem=1G --mem-per-cpu=1G": "exclude each other",
        "--nodes=-": "no number of nodes",
        "-t soon": "no time limit", "-c 0": "no whole number", "--uid=1": "its submitter",
        "-p gpu": "The queues here are: lab.short, main.", "-w n08": "choose its node",
        "-x n[05-09]": "may run on n07", "-D missing": "cannot be entered",
        "--nonsense": "no option --nonsense", "-J two words": "'words' is no option",
        "-J 'open": "quote is not closed", "\u2013c 2": "U+2013", "--gres=gpu:a:b": "no list",
    }.items():
        write(offline, f"# About.\n#SBATCH {line}\n#SBATCH --comment=x")
        for command in ("sbatch", "submit"):
            result, request = translate(offline, command, "job.sh")
            assert result.returncode != 0 and not request, line
            assert "job.sh:3: " in result.stderr and cause in result.stderr, result.stderr


def test_a_file_that_is_no_batch_script_is_refused(offline):
    for text, cause in {"": "empty", "true\n": "begins with #!", "#!/bin/sh\n\0": "binary",
                        "#!/bin/sh\n#PBS -l ncpus=4\n": ":2: #PBS lines are not read"}.items():
        result, _ = translate(offline, "sbatch", input=text)
        assert result.returncode == 1 and cause in result.stderr
    assert request_of(offline, "sbatch", "--ignore-pbs", input="#!/bin/sh\n#PBS -l ncpus=4\n")


def test_the_command_line_beats_variables_which_beat_directives(offline):
    write(offline, "#SBATCH -J line -t 1 -N 2 --mem-per-cpu=5\n#SBATCH -c 2 --comment=line")
    env = {"SBATCH_JOB_NAME": "variable", "SBATCH_TIMELIMIT": "2", "SBATCH_MEM_PER_NODE": "9"}
    request = request_of(offline, "sbatch", "-J", "typed", "-N1", "job.sh", "-c", "9", env=env)
    assert (request["name"], request["time_limit"]) == ("typed", 120)
    assert request["resources"] == {"cpus": 2, "memory": 9 * M}
    assert request["command"] == [f"{offline.work}/job.sh", "-c", "9"]
    result, _ = translate(offline, "sbatch", "-N1", "job.sh", env={"SBATCH_TIMELIMIT": "x"})
    assert result.returncode == 255 and "$SBATCH_TIMELIMIT: " in result.stderr


def test_lines_are_read_as_slurm_reads_them(offline):
    (offline.work / "job.sh").write_bytes(
        b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -J 'a # b'\\ c# why\r\n\r\n#SBATCH--cpus-per-t 2\r\n"
        b" #SBATCH -c 3\r\n# SBATCH -c 4\r\n##SBATCH -c 5\r\n#SBTACH -c 6\r\ntrue\r\n"
        b"#SBATCH -c 7\r\n#SBATCH -c 8\r\n")
    for command in ("sbatch", "submit"):
        result, request = translate(offline, command, "job.sh")
        assert (request["name"], request["resources"]) == ("a # b c", {"cpus": 2})
        assert [line.split(":")[2] for line in result.stderr.splitlines()] == ["5", "8", "10"]
        assert "\r" not in request["script"]


def test_another_sites_options_share_one_note(offline):
    result, _ = translate(offline, "sbatch", "-A", "lab", "--qos=long", "--mail-type=STAGE_OUT",
                          "--gres=gpu:a100:1", "--wrap=true")
    (note,) = result.stderr.splitlines()
    assert note.endswith("--account, --qos, the mail type 'STAGE_OUT', the type 'a100'.")
    assert result.stdout == "Submitted batch job 7\n"


def test_a_cluster_that_is_named_follows_the_id(offline):
    for words, answer in {"-M hpc,x --parsable": "7;hpc", "--clusters=all --parsable": "7;capsched",
                          "-M hpc": "Submitted batch job 7 on cluster hpc"}.items():
        result, _ = translate(offline, "sbatch", "--wrap=true", *words.split())
        assert result.stdout == f"{answer}\n"


def test_a_script_that_submits_its_own_sequel_gets_no_signal_at_a_reclaim(offline):
    for body, expected in {
        "trap 'sbatch $0' USR1": None, "again() {\n  /usr/bin/sbatch job.sh\n}": None,
        "# Start it with sbatch.\ntrap save USR1": signal.SIGUSR1,
        "cp job.sbatch sbatch_logs": signal.SIGUSR1,
    }.items():
        write(offline, "#SBATCH --signal=B:USR1", body)
        for words in (["sbatch", "job.sh"], ["submit", "job.sh"],
                      ["sbatch", "--signal=USR1", "--wrap", body]):
            request = request_of(offline, *words)
            assert (request["limit_signal"], request.get("reclaim_signal")) == \
                (signal.SIGUSR1, expected), body


def test_a_date_may_have_no_separators_and_no_year(offline):
    def start(text: str) -> tuple[int, ...]:
        return time.gmtime(wrapped(offline, f"--begin={text}", env={"TZ": "UTC"})["start_at"])[:5]

    assert start("020360") == start("2060-02-03") == (2060, 2, 3, 0, 0)
    assert start("123160-16:30") == (2060, 12, 31, 16, 30)
    for days in (-3, 3):
        day = time.gmtime(time.time() + days * 86400)
        month = day.tm_mon, min(day.tm_mday, 28) if (day.tm_mon, days) == (2, -3) else day.tm_mday
        assert start("%02d%02d" % month) == start("%d/%d" % month) == \
            (day.tm_year + (days < 0), *month, 0, 0)
    for text in ("1301", "2101", "111", "01011"):
        assert translate(offline, "sbatch", "--wrap=true", "-b", text)[0].returncode == 255, text


def test_test_only_submits_nothing(offline):
    for cpus, status in ((8, 0), (9, 1)):
        result, request = translate(offline, "sbatch", "--test-only", "-c", cpus, "--wrap=true")
        assert (result.returncode, result.stdout, request) == (status, "", None)


def test_the_environment_is_filtered(offline):
    def exported(words: str) -> dict[str, str]:
        return variables(wrapped(offline, words, env={"X": "1", "Y": "2"})["environment"])

    (offline.work / "file").write_text("Z=a\nb\0")
    for words, expected in {"": ("1", "2", None), "--export=X,Z=3": ("1", None, "3"),
                            "--export=ALL,Z='a,b'": ("1", "2", "'a,b'"),
                            "--export-file=file": (None, None, "a\nb")}.items():
        environment = exported(words)
        assert tuple(map(environment.get, "XYZ")) == expected, words
    login = exported("--export=NONE")
    assert "X" not in login and login["HOME"] == pwd.getpwuid(os.getuid()).pw_dir
    assert "PATH" in login and "PATH" not in exported("--export=NIL")


def test_a_job_does_not_inherit_the_shape_of_the_job_that_submits_it(offline):
    stale = {"SLURM_NTASKS": "4", "SLURM_ARRAY_TASK_ID": "3", "SLURM_MEM_PER_CPU": "9",
             "SLURM_RESTART_COUNT": "1", "SLURM_STEP_ID": "0", "SLURM_JOB_ID": "5"}
    request = wrapped(offline, "", env={**stale, "SLURM_TIME_FORMAT": "relative"})
    environment = variables(request["environment"])
    assert not stale.keys() & environment.keys() and "SLURM_TIME_FORMAT" in environment


def test_capscheds_own_options_override_the_directives(offline):
    write(offline, "#SBATCH -c 2 --mem-per-cpu=100 -p gpu -t 5 -o out-%a -J line")
    request = request_of(offline, "submit", "-c", "4", "-q", "main", "-a", "1,4-5",
                         "--export", "Z=1", "job.sh", env={"X": "1"})
    assert request["resources"] == {"cpus": 4, "memory": 400 * M}
    assert [request[key] for key in ("queue", "time_limit", "output", "name")] == \
        ["main", 300, "out-%a", "line"]
    environment = variables(request["environment"])
    assert (environment["SLURM_CPUS_PER_TASK"], environment["SLURM_ARRAY_TASK_COUNT"]) == ("4", "3")
    assert environment["Z"] == "1" and "X" not in environment


def test_a_job_knows_itself(agent):
    write(agent, "#SBATCH -J 100%j -n 2 -c 2 --mem=100", "env")
    job = sbatch(agent, "--wait", "job.sh")
    seen = variables((agent.work / f"slurm-{job}.out").read_text().splitlines())
    attempt = agent.task(job)["attempts"][0]
    expected = {"JOB_ID": job, "JOB_NAME": "100%j", "NTASKS": 2, "TASKS_PER_NODE": 2,
                "CPUS_PER_TASK": 2, "CPUS_ON_NODE": 4, "MEM_PER_NODE": 100, "NNODES": 1,
                "JOB_NODELIST": attempt["node"], "JOB_PARTITION": attempt["queue"],
                "SUBMIT_DIR": agent.work, "RESTART_COUNT": None, "ARRAY_TASK_ID": None}
    assert {name: str(seen.get(f"SLURM_{name}")) for name in expected} == \
        {name: str(value) for name, value in expected.items()}
    assert output_of(agent, "--wrap", "echo ${SLURM_NTASKS-no} $SLURM_TASKS_PER_NODE") == "no 1\n"


def test_each_task_of_an_array_has_an_id_and_wait_gives_the_highest_status(agent):
    result = agent.slurm("sbatch", "-W", "--parsable", "-a", "2,3,5%1", "--wrap",
                         "echo $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID; exit $SLURM_ARRAY_TASK_ID",
                         check=False)
    job = int(result.stdout)
    assert result.returncode == 5
    for index in (2, 3, 5):
        assert (agent.work / f"slurm-{job}_{index}.out").read_text() == \
            f"{agent.task(job, index)['id']} {job}\n"
    assert agent.slurm("sbatch", "-W", "--wrap", "kill -9 $$", check=False).returncode == 1


def test_a_script_need_not_be_in_a_file_or_stay_there(agent):
    script = '#!/bin/bash\necho "ran $1"\n'
    assert output_of(agent, input=script) == "ran \n"
    assert output_of(agent, "/dev/stdin", "a b", input=script) == "ran a b\n"
    (agent.work / "scripts").mkdir()
    (agent.work / "scripts/job.sh").write_text(script)
    job = sbatch(agent, "--hold", "scripts/job.sh", "later")
    (agent.work / "scripts/job.sh").unlink()
    agent.cli("release", job)
    agent.wait_ended(job)
    assert agent.output(job) == "ran later\n"
    wait_until(lambda: not os.listdir(agent.work / "scripts"), "the copy to be removed")


def test_the_streams_are_in_the_jobs_directory(agent):
    (agent.work / "below").mkdir()
    (agent.work / "below/in-3").write_text("text\n")
    (agent.work / "below/out").write_text("old\n")
    write(agent, "#SBATCH -D below -a 3 -i in-%a -o out", "cat")
    assert output_of(agent, "job.sh") == "text\n"
    assert output_of(agent, "--open-mode=append", "job.sh") == "text\ntext\n"
    assert output_of(agent, "-i", "below/in-3", "--wrap", "cat") == "text\n"
    assert agent.output(agent.wait_state(agent.submit("job.sh"), "succeeded")["id"]) == "text\n"


def test_a_job_waits_for_an_output_directory_that_has_its_id(agent):
    job = sbatch(agent, "-o", "logs/%j/out", "--wrap", "echo ran ${SLURM_RESTART_COUNT-once}")
    wait_until(lambda: agent.call("Why", id=job)["reason"] == "missing", "the job to wait")
    (agent.work / f"logs/{job}").mkdir(parents=True)
    agent.wait_state(job, "succeeded")
    assert agent.output(job) == "ran once\n"


def test_any_other_missing_output_directory_is_refused_with_its_line(agent):
    write(agent, "#SBATCH -o out\n#SBATCH -e logs/%j.err")
    result = agent.slurm("sbatch", "job.sh", check=False)
    assert result.returncode == 1 and "job.sh:3: The directory" in result.stderr


def test_the_script_is_signalled_ahead_of_its_limit_and_a_dependent_job_follows(agent):
    write(agent, "#SBATCH -t 1 --signal=B:USR1@59 --nice",
          "trap 'echo warned; kill $!; exit 3' USR1\nsleep 100 & wait")
    job = sbatch(agent, "job.sh")
    assert output_of(agent, "-d", f"afternotok:{job}", "--wrap", f"cat slurm-{job}.out") == \
        "warned\n"


def test_a_job_that_no_node_can_run_is_refused_with_its_lines(agent):
    write(agent, "#SBATCH -c 9\n#SBATCH --mem=1G\n#SBATCH -L scratch")
    for result in (agent.slurm("sbatch", "job.sh", check=False),
                   agent.cli("submit", "job.sh", check=False)):
        assert result.returncode == 1 and "job.sh:3" not in result.stderr
        assert "job.sh:2: With --cpus" in result.stderr and "job.sh:4: " in result.stderr


def test_a_job_can_have_all_of_a_nodes_memory(agent):
    assert output_of(agent, "--mem=0", "--wrap", "echo $SLURM_MEM_PER_NODE") == "4096\n"


@pytest.mark.parametrize("more", ["", "--signal=USR1 --comment=x --nice=5"])
def test_run_reads_the_directives(agent, more):
    write(agent, f"#SBATCH -c 2 -t 5 -o unused {more}", "echo $SLURM_CPUS_PER_TASK $SLURM_PROCID")
    assert agent.cli("run", "job.sh").stdout == "2 0\n"


def test_a_priority_that_has_no_effect_is_in_the_one_note(start_agent):
    agent = start_agent("[queue default]\ncapacity = 50\n"
                        "[queue ranked]\ncapacity = 50\npriorities = yes\naliases = r\n")
    said = agent.slurm("sbatch", "-A", "lab", "--nice", "--wrap=true").stderr
    assert said == "sbatch: Accepted, but without effect here: --account, --nice.\n"
    result = agent.slurm("sbatch", "--parsable", "-p", "r", "--nice=5", "--wrap=true")
    assert (result.stderr, agent.job(int(result.stdout))["priority"]) == ("", -5)


def test_aftercorr_on_a_job_that_is_no_array_names_no_option_of_capscheds(agent):
    job = sbatch(agent, "-H", "--wrap=true")
    result = agent.slurm("sbatch", "-a", "1-2", f"-daftercorr:{job}", "--wrap=true", check=False)
    assert result.returncode == 1 and "both jobs arrays" in result.stderr
    assert "--" not in result.stderr


def test_a_job_that_exports_nothing_finds_srun(agent):
    script = "command -v srun; srun echo ran"
    expected = f"{agent.programs.slurm}/srun\nran\n"
    assert output_of(agent, "--export=NONE", "--wrap", script, env={"PATH": "/bin"}) == expected
    write(agent, "#SBATCH --export=NONE", script)
    job = agent.submit("job.sh", env=agent.slurm_path())
    agent.wait_ended(job)
    assert agent.output(job) == expected


@pytest.mark.parametrize("mode, kept", [("", True), ("--open-mode=truncate", False)])
def test_a_reclaim_runs_the_handler_requeues_the_job_and_keeps_its_output(start_agent, mode, kept):
    agent = start_agent("[node]\ncpus = 1\nmemory = 4G\n[queue owner]\ncapacity = 100%\n"
                        "reclaim-within = 3s\n[queue default]\ncapacity = 0%\n")
    for name in ("out", "step"):
        (agent.work / name).write_text("old\n")
    write(agent, f"#SBATCH -t 60 --signal=B:USR1 -o out {mode}", """
        srun -o step echo ${SLURM_RESTART_COUNT-0}
        [ -e saved ] && echo resumed && exit
        trap 'echo saving; touch saved; exit' USR1
        touch up; sleep 1000 & wait""")
    job = sbatch(agent, "job.sh")
    wait_until((agent.work / "up").exists, "the handler to be set")
    agent.submit("-q", "owner", "true")
    agent.wait_ended(job)
    said = [line for line in agent.output(job).splitlines() if not line.startswith("capsched: ")]
    assert said == (["saving", "resumed"] if kept else ["resumed"])
    assert (agent.work / "step").read_text() == ("0\n1\n" if kept else "1\n")
    assert agent.slurm("sacct", "-nXPD", "-o", "State,Reason", "-j", job).stdout.split() == \
        ["REQUEUED|Preempted", "COMPLETED|None"]
