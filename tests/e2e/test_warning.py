"""Who gets a warning, and what a task is told of why it was stopped."""

import gzip
import shlex
import signal
from pathlib import Path

import pytest

import warned
from harness import is_alive, wait_until
from harness.waiting import scaled
from tasks import ON_EACH_BACK_END, python, run_to_end, shell, until_exists, wait_for_lines

# No test waits this long, so each also shows that the task ends when its handler has.
LONG_GRACE = "[queue default]\ngrace = 1h\n"
ONCE = ["MainProcess SIGTERM"]

WRAPPED = {
    "alone": ("bash", "exec TRAIN >log"),
    "spawned workers": ("bash", "exec TRAIN spawn >log"),
    "tee": ("bash", "TRAIN | tee log >/dev/null"),
    "tee in dash": ("sh", "TRAIN | tee log >/dev/null"),
    "the script's log": ("bash", "exec > >(cat >log); TRAIN; touch next"),
    "sort": ("bash", "TRAIN | sort -s -k9 >log"),
    "a shell that reads": ("bash", "while read -r line; do echo $line; done < <(TRAIN) >log"),
    "a filter that catches all, as Go does": (
        "bash", "{ until [ -e up ]; do sleep 0.02; done; TRAIN; } | cat | perl -pe 'BEGIN {"
                "$SIG{$_} = sub { exit } for qw(TERM VTALRM SYS); mkdir q(up) }' >log"),
    "a loop": ("sh", "for _ in 1 2; do TRAIN >log; touch next; done"),
    "a script in a script": ("bash", "sh -c 'TRAIN >log; touch next'; touch next"),
    "timeout": ("bash", "timeout 1000 TRAIN | cat >log; touch next"),
    "a driver": ("sh", "exec /usr/bin/python3 -ISc 'import os\n"
                       "os.system(\"exec TRAIN >log\"); open(\"next\", \"w\")'"),
    "xargs": ("sh", "echo fork fork | xargs -n1 TRAIN >log"),
    "an idle neighbour": ("sh", "sleep 1000 & TRAIN >log; touch next"),
}

TRAPS = {
    "on exit": "trap 'tail -n1 log >trapped' EXIT; TRAIN >log; touch next",
    "deferred": "trap 'tail -n1 log >trapped; exit' TERM; TRAIN >log; touch next",
    "going on": "trap : TERM; TRAIN >log; tail -n1 log >trapped",
    "forwarding": "trap 'kill $!; wait; tail -n1 log >trapped' TERM; TRAIN >log & wait",
    "only waiting": "trap 'wait; tail -n1 log >trapped' TERM; TRAIN >log & wait",
    "both": "trap 'tail -n1 log >trapped' EXIT; trap 'kill $!; wait' TERM; TRAIN >log & wait",
}


def cancel_and_save(agent, job):
    agent.cli("cancel", job)
    warned.let_it_save(agent)
    assert agent.wait_ended(job)["reason"] == "cancelled"
    assert warned.signals(agent) == ONCE
    assert not (agent.work / "next").exists()


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_handler_saves_with_its_workers_and_its_pipes(start_agent, kind):
    agent = start_agent(LONG_GRACE)
    cancel_and_save(agent, warned.submit(agent, WRAPPED[kind][1], shell=WRAPPED[kind][0]))
    assert (agent.work / "log").read_text() == warned.PRINTED


@pytest.mark.parametrize("kind", TRAPS)
def test_a_shells_trap_runs_and_the_program_is_warned_once(start_agent, kind):
    agent = start_agent(LONG_GRACE)
    cancel_and_save(agent, warned.submit(agent, TRAPS[kind]))
    assert (agent.work / "trapped").read_text() == "saved\n"


def test_a_slow_trap_still_warns_the_program_only_once(start_agent):
    agent = start_agent(LONG_GRACE)
    busy = "end=$((SECONDS + 2)); while ((SECONDS < end)); do :; done"
    job = warned.submit(agent, f"trap '{busy}; kill $!; echo >sent; wait' TERM; TRAIN >log & wait")
    agent.cli("cancel", job)
    warned.wait_for(agent.work / "sent")
    warned.let_it_save(agent)
    agent.wait_ended(job)
    assert warned.signals(agent) == ONCE


def test_a_forwarded_signal_reaches_a_handler_in_c_only_once(start_agent):
    """Python runs its own handler once for signals that come together, but writes a byte for each.
    The program has the lowest priority, so that it seldom runs between two signals."""
    agent = start_agent(LONG_GRACE)
    program = shlex.join(python("""
import threading
signal.signal(signal.SIGTERM, lambda *_: None)
signal.set_wakeup_fd(os.open("signals", os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK))
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
open("ready", "w").write("yes")
while not os.path.exists("go"): time.sleep(0.02)"""))
    busy = "for ((i = 0; i < 5000; i++)); do :; done"
    job = agent.submit("bash", "-c", f"trap '{busy}; kill $!; wait' TERM; {program} & wait")
    warned.wait_for(agent.work / "ready")
    agent.cli("cancel", job)
    warned.let_it_save(agent)
    agent.wait_ended(job)
    assert (agent.work / "signals").read_bytes() == bytes([signal.SIGTERM])


def test_a_trap_that_never_rests_leaves_the_program_most_of_the_grace(start_agent):
    agent = start_agent(f"[queue default]\ngrace = {scaled(4000):.0f}ms\n")
    job = warned.submit(agent, "trap 'while kill -0 $!; do :; done' TERM; TRAIN >log & wait")
    cancel_and_save(agent, job)
    assert (agent.work / "log").read_text() == warned.PRINTED


@pytest.mark.parametrize("script", [
    "SLEEP | cat; touch next",
    "trap 'echo tidy' EXIT; sleep 1000 & SLEEP; touch next",
    "exec > >(cat); trap 'echo tidy; exit' TERM; true | SLEEP; touch next",
    "timeout 1000 SLEEP; touch next"])
def test_a_task_with_no_handling_program_ends_at_once(start_agent, script):
    agent = start_agent(LONG_GRACE)
    sleep = shlex.join(python("open('ready', 'w'); time.sleep(1000)"))
    job = agent.submit("bash", "-c", script.replace("SLEEP", sleep))
    wait_until((agent.work / "ready").exists)
    agent.cli("cancel", job)
    assert agent.wait_ended(job)["reason"] == "cancelled"
    assert ("tidy\n" in agent.output(job)) == ("tidy" in script)
    assert not (agent.work / "next").exists()


@ON_EACH_BACK_END
def test_the_next_agent_carries_a_warning_on(start_agent, back_end):
    agent = start_agent(LONG_GRACE)
    job = warned.submit(agent, "trap 'touch tidy' EXIT; TRAIN | gzip >log.gz; touch next",
                        "--warn-signal", "USR1")
    agent.cli("suspend", job)
    agent.cli("cancel", job)
    warned.wait_for(agent.work / "signals")
    agent.restart()
    run_to_end(agent, "true")
    agent.kill()
    warned.let_it_save(agent)
    wait_until(lambda: not is_alive(int(warned.wait_for(agent.work / "ready"))))
    agent.start()
    assert agent.wait_ended(job)["reason"] == "cancelled"
    assert warned.signals(agent) == ["MainProcess SIGUSR1"]
    assert gzip.decompress((agent.work / "log.gz").read_bytes()).decode() == warned.PRINTED
    assert (agent.work / "tidy").exists() and not (agent.work / "next").exists()


def test_the_time_limit_warns_in_the_same_way(start_agent):
    agent = start_agent(LONG_GRACE)
    job = warned.submit(agent, "TRAIN | cat", "--time", f"{scaled(1500):.0f}ms")
    warned.let_it_save(agent)
    attempt = agent.wait_ended(job)
    assert attempt["reason"] == "timeout"
    assert agent.output(job) == f"{warned.PRINTED}capsched: {attempt['message']}\n"


def test_a_drain_warns_in_the_same_way_and_says_so(start_agent):
    agent = start_agent(LONG_GRACE)
    job = warned.submit(agent, "TRAIN | cat")
    agent.cli("drain", "--timeout", "0")
    warned.let_it_save(agent)
    agent.wait_state(job, "waiting")
    assert agent.output(job) == \
        f"{warned.PRINTED}capsched: The task was stopped. Its node was drained.\n"


def lend(start_agent):
    return start_agent("[node]\ncpus = 1\nmemory = 4G\n[queue owner]\ncapacity = 100%\n"
                       f"reclaim-within = {900 + scaled(1200):.0f}ms\n"
                       "[queue default]\ncapacity = 0%\n")


def test_a_reclaim_warns_in_the_same_way_and_says_so(start_agent):
    agent = lend(start_agent)
    job = warned.submit(agent, "TRAIN | cat")
    (agent.work / "go").touch()
    agent.wait_running(agent.submit("-q", "owner", "sleep", "1000"))
    note = "capsched: The task was reclaimed. It ran on borrowed capacity, and queue owner needs"
    wait_until(lambda: agent.output(job).startswith(warned.PRINTED + note), "the note")


def test_the_shell_of_a_spared_task_goes_on(start_agent):
    agent = lend(start_agent)
    job = warned.submit(agent, "TRAIN >log; echo next")
    first = Path(f"/proc/{agent.wait_running(job)['pid']}/stat")
    owner = agent.submit("-q", "owner", "true")
    warned.wait_for(agent.work / "signals")
    agent.cli("cancel", owner)
    wait_until(lambda: "Sparing" in agent.log() and ") S" in first.read_text(), "the pardon")
    warned.let_it_save(agent)
    assert agent.wait_ended(job)["reason"] == "exited"
    assert agent.output(job) == "next\n"


def test_a_cancel_by_someone_else_is_told(service, alice):
    jobs = [service.submit(*shell(f"echo up; {until_exists('go')}"), user=alice) for _ in range(2)]
    for job, user in zip(jobs, (None, alice)):
        wait_for_lines(service.work / f"capsched-{job}.out")
        service.cli("cancel", job, user=user)
        service.wait_ended(job)
    assert [service.output(job) for job in jobs] == \
        ["up\ncapsched: The task was stopped. It was cancelled by root.\n", "up\n"]
