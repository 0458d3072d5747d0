"""Steps, srun and salloc."""

import os
import re
import signal
import sys

import pytest

from harness import machine, wait_until
from terminal import Shell

GPUS = "[node]\ncpus = 4\nmemory = 4G\ndevices.gpu = /dev/zero, /dev/full\n"
# Logs each USR1 until TERM comes.
COUNTER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTERM})
print("ready", flush=True)
while (info := signal.sigwaitinfo({signal.SIGUSR1, signal.SIGTERM})).si_signo == signal.SIGUSR1:
    print("forwarded" if info.si_pid == os.getppid() else "direct", flush=True)
"""
# A rank of an MPI program, as PMI's wire protocol sees it.
PMI_CLIENT = """
import os
wire = open(int(os.environ["PMI_FD"]), "r+b", buffering=0)
def ask(request):
    wire.write(f"cmd={request}\\n".encode())
    return dict(word.split("=") for word in wire.readline().decode().split())
rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
assert ask("init pmi_version=1 pmi_subversion=1")["rc"] == "0"
name = ask("get_my_kvsname")["kvsname"]
ask(f"put kvsname={name} key=k{rank} value=v{rank}")
"""


def start(agent, script, *options):
    return int(agent.slurm("sbatch", "--parsable", *options, "--wrap", script).stdout)


def batch(agent, script, *options):
    job = start(agent, script, *options)
    agent.wait_ended(job)
    return agent.output(job)


def lines(text):
    return sorted(text.splitlines())


def wait_for(agent, job, word, count):
    wait_until(lambda: agent.output(job).count(word) >= count, f"{count} times {word}")


def test_a_step_starts_ranks_in_the_task(agent):
    script = 'echo $CAPSCHED_RANK/$CAPSCHED_RANKS $OMP_NUM_THREADS; exit $CAPSCHED_RANK'
    done = agent.cli("run", "-c", 4, agent.programs.capsched, "step", "-n", 2, "-c", 2, "--label",
                     "sh", "-c", script, check=False)
    assert (lines(done.stdout), done.returncode) == (["0: 0/2 2", "1: 1/2 2"], 1)
    assert "Rank 1 exited with 1" in done.stderr
    too_many = agent.cli("run", agent.programs.capsched, "step", "-n", 2, "true", check=False)
    assert "needs 2 CPUs, and the task has 1" in too_many.stderr
    assert "inside a task" in agent.cli("step", "true", check=False).stderr


def test_steps_take_their_size_from_the_job_and_are_counted(agent):
    show = "sh -c 'echo $SLURM_STEP_ID $SLURM_PROCID/$SLURM_NTASKS $SLURM_CPUS_PER_TASK'"
    output = batch(agent, f"srun {show}; srun -n1 -c4 --cpu-bind=q {show}; srun -On5 true && "
                          f"srun -n1 srun {show}", "-n2", "-c2")
    assert lines(output) == ["0 0/2 2", "0 1/2 2", "1 0/1 4", "4 0/1 2"]


def test_srun_works_in_a_native_job(agent):
    job = agent.submit("-c", 2, "srun", "-n2", "printenv", "SLURM_JOB_ID",
                       env={**agent.slurm_path(), "SLURM_JOB_ID": "999", "SLURM_NTASKS": "9"})
    agent.wait_ended(job)
    assert agent.output(job) == f"{job}\n{job}\n"


@pytest.mark.parametrize("options, reason", [
    ("-n3", "More processors requested"), ("-n1 -c3", "More processors requested"),
    ("--gres=gpu:1", "Invalid generic resource"), ("--mem=2G", "Memory specification"),
    ("-N2", "more than one node"), ("-w elsewhere", "node configuration"),
    ("--jobid=999", "no job 999"), ("--multi-prog", "--multi-prog"), ("-D /none", "--chdir"),
    ("-o /none/log", "/none/log"), ("--open-mode=x", "--open-mode"), ("-Wx", "--wait"),
])
def test_a_step_that_cannot_be_is_refused(agent, options, reason):
    output = batch(agent, f"srun {options} echo ran; echo $?", "-n2", "--mem=1G")
    assert reason in output and output.splitlines()[1:] == ["1"]


@pytest.mark.parametrize("fallback", [False, True])
def test_steps_wait_their_turn(start_agent, fallback):
    agent = start_agent(fallback=fallback)
    job = start(agent, "for i in 1 2 3 4 5; do srun -n1 --exclusive sh -c 'echo in $SLURM_STEP_ID; "
                       "until test -e go; do sleep 0.02; done; echo out' & done; "
                       "until test $(grep -c in slurm-*) -ge 2; do sleep 0.02; done; "
                       "srun -n1 -I true; srun --overlap -n1 touch go; wait", "-n2")
    agent.wait_ended(job)
    output = agent.output(job)
    running = 0
    for word in re.findall("^(in|out)", output, re.M):
        running += 1 if word == "in" else -1
        assert running <= 2
    assert len(set(re.findall(r"in \d+", output))) == 5
    assert "Requested nodes are busy" in output


def test_steps_get_distinct_gpus(start_agent):
    agent = start_agent(GPUS, fallback=True)
    show = "printenv CUDA_VISIBLE_DEVICES"
    assert lines(batch(agent, f"srun {show}", "-n2", "--gpus-per-task=1")) == ["0", "1"]
    assert lines(batch(agent, f"srun {show}", "-n2", "--gpus=2")) == ["0,1", "0,1"]
    step = f"srun -n1 --gres=gpu:1 sh -c '{show}; touch $SLURM_STEP_ID; " \
           "until test -e 0 -a -e 1; do sleep 0.02; done'"
    assert lines(batch(agent, f"{step} & {step}; wait", "-n2", "--gres=gpu:2")) == ["0", "1"]


def test_output_goes_to_files_by_pattern(agent):
    (agent.work / "1_7_1.log").write_text("stale\n")
    job = start(agent, "echo script; srun -u -o %A_%a_%t.log -e e%J-%2t-%x sh -c "
                       "'echo out$SLURM_PROCID; echo err >&2'; echo end",
                "-n2", "-a7", "-o%A_%a_0.log", "-Ja/b")
    agent.wait_ended(job)
    assert (agent.work / "1_7_0.log").read_text() == "script\nout0\nend\n"
    assert (agent.work / "1_7_1.log").read_text() == "out1\n"
    assert (agent.work / "e1.0-01-a_b").read_text() == "err\n"


def test_lines_stay_whole(agent):
    program = "import os\nfor _ in range(3000): print(os.environ['SLURM_PROCID'] * 99)"
    output = agent.slurm("srun", "-n3", sys.executable, "-c", program).stdout
    assert lines(output) == [digit * 99 for digit in "012" for _ in range(3000)]
    assert agent.slurm("srun", "-l", "printf", "a\\nb").stdout == "0: a\n0: b\n"


def test_each_rank_gets_all_of_the_input(agent):
    text = "x" * 1000000
    assert agent.slurm("srun", "-n2", "wc", "-c", input=text).stdout == "1000000\n" * 2
    only_first = "test $SLURM_PROCID = 0 && wc -c && touch read; " \
                 "until test -e read; do sleep 0.02; done"
    assert agent.slurm("srun", "-n2", "sh", "-c", only_first, input=text).stdout == "1000000\n"
    assert agent.slurm("srun", "-ln2", "-i1", "cat", input="a\n").stdout == "1: a\n"
    (agent.work / "in").write_text("b\n")
    assert agent.slurm("srun", "-n2", "-i", "in", "cat").stdout == "b\nb\n"


def test_a_reader_that_leaves_ends_the_ranks(agent):
    assert batch(agent, "srun yes 2>/dev/null | head -1", "-n2") == "y\n"


def test_export_filters_the_environment(agent):
    done = agent.slurm("srun", "--export=Y,Z=3", "-D/", "sh", "-c",
                       "echo $X/$Y/$Z/$SLURM_PROCID $PWD", env={"X": "1", "Y": "2"})
    assert done.stdout == "/2/3/0 /\n"


def test_variables_stand_for_options(agent):
    def run(**variables):
        return agent.slurm("srun", "echo", "a", env=variables).stdout

    assert lines(run(SLURM_NTASKS="2", SLURM_LABELIO="1")) == ["0: a", "1: a"]
    assert run(SLURM_LABELIO="0") == "a\n"


@pytest.mark.parametrize("arguments, status", [
    (["-n3", "sh", "-c", "exit $SLURM_PROCID"], 2), (["sh", "-c", "kill $$"], 143),
    (["-l", "-o/dev/full", "echo"], 1),
    (["no-such-program"], 2), ([], 1), (["--nonsense"], 255), (["--jobid=1", "true"], 1),
    (["-n2", "-K", "sh", "-c", "test $SLURM_PROCID = 0 && exit 3; sleep 600"], 143),
    (["-n2", "-W1", "sh", "-c", "test $SLURM_PROCID = 0 || sleep 600"], 143),
])
def test_the_exit_status_is_slurms(agent, arguments, status):
    assert agent.slurm("srun", *arguments, check=False).returncode == status


def test_nothing_outlasts_its_step(agent):
    job = start(agent, "srun sh -c 'setsid sleep 600 & echo $!'; "
                       "srun sh -c 'echo $$ $PPID; exec sleep 600'; sleep 600")
    wait_for(agent, job, "\n", 2)
    orphan, rank, launcher = map(int, agent.output(job).split())
    assert not machine.is_alive(orphan)
    os.kill(launcher, signal.SIGKILL)
    wait_until(lambda: not machine.is_alive(rank), "the rank to die")


def test_a_step_spares_the_children_of_the_shell_that_it_replaced(agent):
    script = "exec > >(sleep 0.1; cat >copy); exec srun echo kept"
    agent.slurm("salloc", "sh", "-c", 'bash -c "$0" | cat; until test -s copy; do :; done', script)


def test_each_signal_reaches_the_ranks_once(agent):
    (agent.work / "counter.py").write_text(COUNTER)
    job = start(agent, f"trap : USR1; srun {sys.executable} counter.py & echo $! >pid; "
                       "until wait $!; do :; done; echo end", "-n2")
    wait_for(agent, job, "ready", 2)
    for count, target in enumerate(["all", "steps", "command"], 1):
        agent.call("Signal", id=job, signal=signal.SIGUSR1, to=target)
        wait_for(agent, job, "direct", 2 * count)
    launcher = int((agent.work / "pid").read_text())
    os.kill(launcher, signal.SIGUSR1)
    wait_for(agent, job, "forwarded", 2)
    os.kill(launcher, signal.SIGTERM)
    agent.wait_ended(job)
    assert agent.output(job).split() == ["ready"] * 2 + ["direct"] * 6 + ["forwarded"] * 2 + ["end"]


def test_a_signal_for_a_script_that_became_srun_reaches_the_ranks(agent):
    job = start(agent, f"exec srun {sys.executable} -c '{COUNTER}'")
    wait_for(agent, job, "ready", 1)
    agent.call("Signal", id=job, signal=signal.SIGUSR1, to="script")
    wait_for(agent, job, "forwarded", 1)


def test_a_warned_rank_has_time_to_save_its_work(agent):
    job = start(agent, "srun -l sh -c 'trap \"sleep 0.1; echo saved; exit\" TERM; echo ready; "
                       "sleep 600 & wait'", "-n2")
    wait_for(agent, job, "ready", 2)
    agent.cli("cancel", job)
    agent.wait_ended(job)
    assert lines(agent.output(job)).count("1: saved") == 1


def test_ranks_find_each_other_through_pmi(agent):
    program = PMI_CLIENT + "ask('barrier_in')\n" \
        "print(rank, ask(f'get kvsname={name} key=k{(rank + 1) % size}')['value'])\nask('finalize')"
    assert lines(agent.slurm("srun", "-n3", sys.executable, "-c", program).stdout) == \
        ["0 v1", "1 v2", "2 v0"]


@pytest.mark.parametrize("end, status", [
    ("ask('abort exitcode=7')", 7), ("exit(0)", 143), ("ask('spawn')", 1), ("ask('x' * 9999)", 1)])
def test_no_rank_waits_for_one_that_has_failed(agent, end, status):
    program = PMI_CLIENT + f"ask('barrier_in') if rank else {end}"
    assert agent.slurm("srun", "-n2", sys.executable, "-c", program,
                       check=False).returncode == status


def test_salloc_runs_its_command_in_the_job(agent):
    done = agent.slurm("salloc", "-n2", "sh", "-c", "srun printenv SLURM_PROCID; exit 6",
                       check=False)
    assert (lines(done.stdout), done.returncode) == (["0", "1"], 6)
    assert done.stderr.splitlines() == ["salloc: Granted job allocation 1",
                                        "salloc: Relinquishing job allocation 1"]
    assert agent.job(1)["request"]["cpus"] == 2
    assert "--no-shell" in agent.slurm("salloc", "--no-shell", check=False).stderr


def test_immediate_gives_up(agent):
    agent.wait_running(agent.submit("-c", 4, "sleep", 600))
    done = agent.slurm("srun", "-I", "true", check=False)
    assert done.returncode == 1 and "Unable to allocate resources" in done.stderr
    agent.wait_state(2, "cancelled")


@pytest.mark.parametrize("command", ["srun -n2 --pty bash --norc", "SHELL=sh salloc -n2"])
def test_an_interactive_shell(agent, command):
    with Shell(agent) as shell:
        shell.enter(f"PATH={agent.slurm_path()['PATH']}; PS1='job>' {command}")
        shell.expect_next("\n(.*\n)?job>")
        shell.enter("srun -n2 sh -c 'echo rank$SLURM_PROCID; exec sleep 600'")
        shell.expect_next(r"rank\d\nrank\d")
        shell.type("\x03")
        shell.expect_next("job>")
        shell.enter("echo was $?; exit 4")
        shell.expect_next("was 130(.*\n)*ready>")
        shell.enter("echo was $?")
        shell.expect_next("was 4")


def test_jobid_takes_either_id_of_an_arrays_task(agent):
    job = start(agent, "exec sleep 1000", "-a", "1-2")
    for index in (1, 2):
        agent.wait_running(job, index)
        for name in (f"{job}_{index}", agent.task(job, index)["id"]):
            said = agent.slurm("srun", f"--jobid={name}", "printenv", "SLURM_ARRAY_TASK_ID").stdout
            assert said == f"{index}\n"
