"""Crashes of the agent, and state directories that are damaged, full or already in use."""

import collections
import contextlib
import os
import pwd
import random
import resource
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from harness import machine, wait_until
from tasks import shell, until_exists

FOREVER = ("sleep", "1000")
DATABASES = Path(__file__).parent / "databases"
SOAK_TASKS = int(os.environ.get("CAPSCHED_SOAK_TASKS", 2000))
SOAK_SEED = int(os.environ.get("CAPSCHED_SOAK_SEED", 1))


@pytest.mark.parametrize("point", ["submit-admitted", "submit-saved", "start-placed",
                                   "start-running", "finish-reported", "finish-saved"])
def test_a_crash_neither_loses_nor_repeats_a_task(start_agent, programs, point):
    if b"CAPSCHED_CRASH_AT" not in programs.capschedd.read_bytes():
        pytest.skip("needs a build with crash points, as `make test` makes")
    agent = start_agent(start=False)
    agent.start({"CAPSCHED_CRASH_AT": point})
    submit = agent.popen("submit", *shell("echo $CAPSCHED_ATTEMPT >>ran; exit 7"))
    assert agent.wait_exit() == -signal.SIGKILL
    agent.start()
    job = int(submit.communicate()[0])
    assert agent.cli("wait", job, check=False).returncode == 7
    assert (agent.work / "ran").read_text() == "1\n"
    assert [len(agent.task(each["id"])["attempts"]) for each in agent.json("jobs", "--all")] == [1]


def kill_working_process(agent, worker):
    """A task that it has just forked would pass for its successor, so this waits for the exec."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(worker, signal.SIGSTOP)
    wait_until(lambda: machine.is_stopped(worker) or not machine.is_alive(worker), "it to stop")
    family = machine.with_descendants({worker})
    machine.kill(worker)
    wait_until(lambda: family.isdisjoint(agent.keeper_pids()), "its tasks to execute")


def test_random_kills_during_many_short_tasks_lose_and_repeat_nothing(agent):
    """Each task writes who it is; every third fails once, and every seventh for good."""
    chance = random.Random(SOAK_SEED)
    ran = agent.work / "ran"
    ran.touch()
    command = shell("i=$CAPSCHED_TASK_INDEX a=$CAPSCHED_ATTEMPT; echo $CAPSCHED_JOB_ID $i $a $$ "
                    ">>ran; exit $((i % 7 == 0 ? 7 : i % 3 == 0 && a == 1 ? 3 : 0))")
    jobs = [agent.submit("--array", f"1-{SOAK_TASKS // 4}", "--retries", 1, "-o", "/dev/null",
                         *command) for _ in range(4)]
    for lines in sorted(chance.sample(range(1, SOAK_TASKS), 25)):
        wait_until(lambda: ran.read_bytes().count(b"\n") >= lines, f"progress (seed {SOAK_SEED})")
        keepers = agent.keeper_pids()
        if chance.random() < 0.4 and len(keepers) > 1:
            kill_working_process(agent, keepers[1])
        else:
            agent.kill()
            agent.start()
    agent.cli("wait", *jobs, check=False, timeout=120)

    written = collections.Counter(tuple(map(int, line.split()))
                                  for line in ran.read_text().splitlines())
    recorded = collections.Counter()
    for job in jobs:
        for task in agent.json("show", job)["tasks"]:
            index = task["index"]
            expected = [7, 7] if index % 7 == 0 else [3, 0] if index % 3 == 0 else [0]
            assert [each["exit_code"] for each in task["attempts"]] == expected, (SOAK_SEED, task)
            recorded.update((job, index, each["attempt"], each["pid"]) for each in task["attempts"])
    assert written == recorded, f"seed {SOAK_SEED}"


def test_a_cancel_outlives_the_agent(start_agent):
    agent = start_agent("[queue default]\ngrace = 1s\n")
    job = agent.submit("--array", "1-9", *shell("trap '' TERM; echo; sleep 1000"))
    wait_until(lambda: agent.output(job, 4), "the task to ignore TERM")
    agent.cli("cancel", job)
    agent.kill()
    agent.start()
    assert agent.call("Wait", id=job)["task_counts"]["cancelled"] == 9


def test_an_attached_job_ends_if_its_caller_went_while_no_agent_ran(agent):
    run = agent.popen("run", *FOREVER)
    job = wait_until(lambda: agent.json("jobs"), "the job")[0]["id"]
    agent.wait_running(job)
    agent.kill()
    run.kill()
    run.wait()
    agent.start()
    assert agent.call("Wait", id=job)["state"] == "cancelled"


def fails_to_start(agent):
    agent.launch()
    assert agent.wait_exit() == 1
    return agent.log()


def set_version(path, version):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {version}")


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize("harm, advice", [
    (lambda path: set_version(path, 99), "Install the newer capsched"),
    (lambda path: overwrite(path, 0, b"not a database"), "from a backup"),
    (lambda path: overwrite(path, 4096, b"\xff" * 8192), "from a backup"),
    (lambda path: os.truncate(path, 5000), "from a backup"),
], ids=["newer", "header", "pages", "cut short"])
def test_a_database_that_cannot_be_used_is_left_as_it_is(agent, harm, advice):
    agent.cli("wait", agent.submit("true"))
    agent.stop()
    wait_until(lambda: not agent.processes(), "the keeper to end")
    database = agent.state / "jobs.db"
    harm(database)
    before = database.read_bytes()
    assert advice in fails_to_start(agent)
    assert database.read_bytes() == before


def test_tasks_survive_the_loss_of_the_database_and_their_ids_are_not_reused(agent):
    job = agent.submit(*shell(f"{until_exists('go')}; touch finished"))
    cgroup = agent.wait_running(job)["cgroup"]
    agent.stop()
    for path in agent.state.glob("jobs.db*"):
        path.unlink()
    agent.start()
    assert agent.submit("true") > job
    (agent.work / "go").touch()
    wait_until((agent.work / "finished").exists, "the task to finish")
    wait_until(lambda: not cgroup or not Path(cgroup).exists(), "its cgroup to go")


@pytest.mark.parametrize("option, words", [("--socket", "already using the state directory"),
                                           ("--state-dir", "Another agent listens")])
def test_a_second_agent_is_refused(agent, option, words):
    second = subprocess.run([*agent.command, option, agent.directory / "other"], text=True,
                            capture_output=True, env=agent.environment(), timeout=60)
    assert second.returncode == 1 and words in second.stderr
    agent.cli("run", "true")


@pytest.mark.parametrize("dump", sorted(DATABASES.glob("*.sql")), ids=lambda path: path.name)
def test_a_database_of_each_released_format_opens_whole(start_agent, dump):
    agent = start_agent("[node]\ncpus = 4\nmemory = 4G\nresource.licence = 1\n"
                        "[scheduler]\nkeep-history = 36500d\n", start=False)
    script = dump.read_text()
    for name, value in {"@WORK@": agent.work, "@UID@": os.getuid(), "@GID@": os.getgid(),
                        "someone": pwd.getpwuid(os.getuid()).pw_name}.items():
        script = script.replace(name, str(value))
    agent.state.mkdir(0o700)
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database:
        database.executescript(script)
    agent.start()
    assert agent.cli("wait", 1, check=False).returncode == 2
    assert [task["state"] for task in agent.job(1)["tasks"]] == ["succeeded", "failed"]
    agent.cli("wait", 2, 3)
    assert [each["reason"] for each in agent.task(2)["attempts"]] == ["node-lost", "exited"]
    assert agent.output(3) == "stored\n" and agent.job(3)["request"]["licence"] == 1
    assert agent.job(4)["state"] == "held"
    assert agent.submit("true") == 5


def outlasts_a_failing_disk(agent, break_disk, mend_disk, cause):
    running = agent.submit(*FOREVER)
    ending = agent.submit("--cpus", 3, *shell(f"{until_exists('go')}; exit 5"))
    waiting = agent.submit("true")
    pid = agent.wait_running(running)["pid"]
    agent.wait_running(ending)
    break_disk()
    accepted = []
    while (result := agent.cli("submit", "true", env={"PAD": "x" * 50000}, check=False)).stdout:
        accepted.append(int(result.stdout))
        assert len(accepted) < 100
    assert result.returncode == 1 and cause in result.stderr
    assert "It was done, but" in agent.cli("suspend", running, check=False).stderr
    (agent.work / "go").touch()
    assert agent.cli("wait", ending, check=False).returncode == 5

    mend_disk()
    agent.cli("wait", waiting, *accepted)
    assert agent.json("nodes")[0]["state"] == "active"
    agent.kill()
    agent.start()
    assert [job["id"] for job in agent.json("jobs", "--all")] == \
        [running, ending, waiting, *accepted]
    assert agent.task(ending)["attempts"][0]["exit_code"] == 5
    assert agent.wait_running(running)["pid"] == pid


def test_a_database_that_cannot_grow_refuses_new_jobs_and_recovers(agent):
    def limit_files(size):
        resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def break_disk():
        limit_files((agent.state / "jobs.db-wal").stat().st_size)

    outlasts_a_failing_disk(agent, break_disk, lambda: limit_files(resource.RLIM_INFINITY),
                            "cannot write its database")


def test_a_full_disk_refuses_new_jobs_and_recovers(start_agent, guest):
    agent = start_agent(start=False)
    agent.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16M,mode=700", "none", agent.state],
                   check=True)
    agent.start()
    filler = agent.state / "filler"
    try:
        outlasts_a_failing_disk(
            agent, lambda: subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=64k"]),
            filler.unlink, "No space left on device")
        agent.shut_down()
        wait_until(lambda: not agent.processes(), "the keeper to end")
    finally:
        subprocess.run(["umount", "--lazy", agent.state], check=True)


def test_setting_the_clock_moves_no_deadline(start_agent, guest):
    agent = start_agent("[node]\ncpus = 2\nmemory = 1G\n[defaults]\nreclaim-within = 30min\n"
                        "[queue a]\n[queue b]\n")
    borrower = agent.submit("-q", "b", "--array", "1-2", "--time", "30min", *FOREVER)
    agent.wait_running(borrower, 2)
    owner = agent.submit("-q", "a", "true")
    subprocess.run(["date", "--set", "+1 day"], check=True)
    try:
        agent.restart()
        assert "deadline is in 2" in " ".join(agent.call("Why", id=owner)["sentences"])
        assert agent.job(borrower)["task_counts"]["running"] == 2
    finally:
        subprocess.run(["date", "--set", "-1 day"], check=True)
