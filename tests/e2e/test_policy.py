"""The policy, from the configuration file to real processes. The core's own tests have the rest."""

import contextlib
import grp
import os
import pwd
import sqlite3
import time

import pytest

from harness import VarlinkError, is_alive, wait_until
from tasks import shell, until_exists, wait_for_lines

FOREVER = ("sleep", "1000")
STUBBORN = shell("trap 'echo warned >>warnings' TERM; echo $CAPSCHED_ATTEMPT; "
                 "while :; do sleep 0.05; done 2>/dev/null")


def two_queues(within="0", more="", cpus=2):
    return (f"[node]\ncpus = {cpus}\nmemory = 4G\n[defaults]\nreclaim-within = {within}\n"
            f"[queue a]\ncapacity = 50%\n[queue b]\ncapacity = 50%\n{more}")


def fill_with_b(agent, *borrower):
    """Returns b's guaranteed job and its borrowing one."""
    jobs = agent.submit("-q", "b", *FOREVER), agent.submit("-q", "b", *borrower)
    assert [agent.wait_running(job)["borrowed"] for job in jobs] == [False, True]
    return jobs


def test_the_owner_gets_its_share_and_the_borrower_runs_again_later(start_agent):
    agent = start_agent(two_queues("2s"))
    kept, borrower = fill_with_b(agent, *STUBBORN)
    wait_for_lines(agent.work / f"capsched-{borrower}.out")
    kept_pid = agent.wait_running(kept)["pid"]
    owner = agent.submit("-q", "a", *shell(until_exists("go")))
    assert agent.wait_running(owner)["deadline_margin"] is not None
    lost = agent.task(borrower)["attempts"][0]
    assert lost["reason"] == "reclaimed" and f"queue a needs 1 CPU back for job {owner}" in \
        lost["message"]
    assert (agent.work / "warnings").read_text() == "warned\n"
    assert agent.job(borrower)["state"] == "waiting" and is_alive(kept_pid)

    (agent.work / "go").touch()
    assert wait_for_lines(agent.work / f"capsched-{borrower}.out", 3) == \
        ["1", f"capsched: The task was reclaimed. {lost['message']}", "2"]


def test_a_victim_that_exits_0_after_its_warning_is_still_requeued(start_agent):
    agent = start_agent(two_queues("20s"))
    _, borrower = fill_with_b(agent, *shell("trap 'exit 0' USR1 TERM; echo; sleep 1000 & wait"))
    wait_for_lines(agent.work / f"capsched-{borrower}.out")
    agent.wait_running(agent.submit("-q", "a", *FOREVER))
    lost = agent.task(borrower)["attempts"][0]
    assert (lost["reason"], lost["exit_code"]) == ("reclaimed", 0)
    assert agent.job(borrower)["state"] == "waiting"


def test_a_warned_task_is_spared_when_the_owner_gives_up(start_agent):
    agent = start_agent(two_queues("3s"))
    _, borrower = fill_with_b(agent, *shell(
        f"trap 'echo warned >>warnings' TERM; echo; {until_exists('go')}; exit 0"))
    wait_for_lines(agent.work / f"capsched-{borrower}.out")
    owner = agent.submit("-q", "a", *FOREVER)
    agent.call("Cancel", id=owner)
    wait_until(lambda: "Sparing" in agent.log(), "the pardon")
    (agent.work / "go").touch()
    agent.cli("wait", borrower)
    assert [each["reason"] for each in agent.task(borrower)["attempts"]] == ["exited"]
    assert [[event["kind"] for event in agent.job(job)["timeline"]] for job in (borrower, owner)] \
        == [["submitted", "started", "warned", "spared", "ended"],
            ["submitted", "cancelled", "ended"]]


def test_on_reclaim_cancel_ends_the_job(start_agent):
    agent = start_agent(two_queues())
    _, borrower = fill_with_b(agent, "--on-reclaim", "cancel", *FOREVER)
    agent.cli("wait", agent.submit("-q", "a", "true"))
    outcome = agent.call("Wait", id=borrower)
    assert (outcome["state"], outcome["reason"]) == ("cancelled", "reclaimed")


@pytest.mark.guest
def test_on_reclaim_suspend_loses_no_work_also_across_a_restart(start_agent):
    agent = start_agent(two_queues())
    _, borrower = fill_with_b(agent, "--on-reclaim", "suspend", *shell(until_exists("go")))
    owner = agent.submit("-q", "a", *FOREVER)
    agent.wait_running(owner)
    agent.restart()
    (agent.work / "go").touch()
    assert "frozen" in " ".join(agent.call("Why", id=borrower)["sentences"])
    assert agent.job(borrower)["state"] == "suspended"
    agent.cli("cancel", "--now", owner)
    agent.cli("wait", borrower)
    assert len(agent.task(borrower)["attempts"]) == 1


def test_observe_only_logs_the_reclaim_and_does_none(start_agent):
    agent = start_agent(two_queues(more="[scheduler]\nobserve-only = yes\n"))
    _, borrower = fill_with_b(agent, *FOREVER)
    owner = agent.submit("-q", "a", *FOREVER)
    wait_until(lambda: f"observe-only, job {borrower} " in agent.log(), "the observation")
    assert (agent.job(borrower)["state"], agent.job(owner)["state"]) == ("running", "waiting")
    agent.reload(two_queues())
    agent.wait_running(owner)


def test_why_names_the_resource_the_holder_and_the_deadline(start_agent):
    agent = start_agent(two_queues("1h"))
    fill_with_b(agent, *FOREVER)
    owner = agent.submit("-q", "a", *FOREVER)
    why = agent.call("Why", id=owner)
    assert (why["reason"], why["resource"], why["needed"], why["free"]) == \
        ("resources", "cpus", 1, 0)
    assert [(each["queue"], each["amount"], each["borrowed"]) for each in why["holders"]] == \
        [("b", 2, 1)]
    assert why["deadline"] == pytest.approx(agent.job(owner)["submitted"] + 3600, abs=60)
    assert agent.call("Why", id=agent.submit("-q", "b", *FOREVER))["deadline"] is None


def test_a_claim_keeps_its_deadline_when_the_agent_is_killed(start_agent):
    agent = start_agent(two_queues("1h"))
    fill_with_b(agent, *FOREVER)
    owner = agent.submit("-q", "a", *FOREVER)
    agent.job(owner)
    deadline = agent.call("Why", id=owner)["deadline"]
    agent.kill()
    agent.write_config(two_queues("10h").replace("[node]", "[node]\nhealth-command = true"))
    agent.start()
    assert wait_until(lambda: agent.call("Why", id=owner)["deadline"]) == \
        pytest.approx(deadline, abs=5)
    assert deadline > time.time()


def test_a_reload_promotes_demotes_and_drains_and_ends_no_task(start_agent):
    agent = start_agent(two_queues())
    kept, borrower = fill_with_b(agent, *FOREVER)
    agent.reload("[node]\ncpus = 2\nmemory = 4G\n[queue b]\n")
    wait_until(lambda: not agent.wait_running(borrower)["borrowed"], "the promotion")
    agent.reload("[node]\ncpus = 2\nmemory = 4G\n[queue c]\n")
    wait_until(lambda: agent.job(kept)["borrowed_tasks"] == 1, "the demotion")
    agent.restart()
    assert {queue["path"]: queue["state"] for queue in agent.json("queues")} == \
        {"b": "draining", "c": "running"}
    assert agent.job(kept)["state"] == agent.job(borrower)["state"] == "running"
    assert agent.cli("submit", "-q", "b", "true", check=False).returncode == 1


def test_submit_says_when_a_job_can_only_borrow(start_agent):
    agent = start_agent(two_queues())
    assert agent.cli("submit", "-q", "a", "true").stderr == ""
    result = agent.cli("submit", "-q", "a", "--cpus", 2, "true")
    assert "borrow" in result.stderr and result.stdout.strip().isdigit()


@pytest.mark.parametrize("settings, options, words", [
    ("[scheduler]\nmax-task-memory = 1G", ["--mem", "3G"], ["1G", "3G"]),
    ("", ["--cpus", "5"], ["5", "4"]),
    ("", ["--gpus", "1"], ["gpu"]),
    ("[queue default]\ncapacity = 25%\nmax-capacity = 50%", ["--cpus", "3"], ["3", "2"]),
    ("[queue default]\ncapacity = 25%", ["--cpus", "2", "--no-preempt"], ["2", "1"]),
    ("[queue default]\nuser-max.cpus = 1", ["--cpus", "2"], ["user-max"]),
    ("[queue default]\nmax-time = 1h", ["--time", "2h"], ["1h", "2h"]),
    ("[queue default]\nstate = stopped", [], ["stopped"]),
    ("[queue other]", [], ["queue"]),
])
def test_what_could_never_run_is_refused_with_the_numbers(start_agent, settings, options, words):
    agent = start_agent(settings)
    result = agent.cli("submit", *options, "true", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert all(word in result.stderr for word in words), result.stderr
    assert agent.json("jobs", "--all") == []


def test_max_jobs_counts_pipelined_submissions(start_agent):
    agent = start_agent("[queue default]\nmax-jobs = 3\n")
    with agent.connect() as connection:
        for _ in range(5):
            connection.send("Submit", {"command": FOREVER, "directory": str(agent.work)})
        errors = [connection.receive().get("error") for _ in range(5)]
    assert errors == [None] * 3 + ["io.capsched.Refused"] * 2


def test_named_slots_run_a_map_phase_and_then_a_reduce_phase(start_agent):
    agent = start_agent("[node]\ncpus = 8\nmemory = 4G\nresource.map-slot = 2\n"
                        "resource.reduce-slot = 1\n")
    maps = agent.submit("--resource", "map-slot=1", "-a", "1-3", *shell(
        f"{until_exists('go')}; echo $CAPSCHED_TASK_INDEX >part$CAPSCHED_TASK_INDEX"))
    reduce = agent.submit("--resource", "reduce-slot=1", "--after", maps, *shell("cat part*"))
    agent.wait_running(maps, 2)
    assert agent.call("Why", id=maps)["resource"] == "map-slot"
    (agent.work / "go").touch()
    agent.cli("wait", reduce)
    assert agent.output(reduce) == "1\n2\n3\n"


def test_a_job_outlives_the_removal_of_its_resource(start_agent):
    with_licence = "[node]\ncpus = 4\nmemory = 4G\nresource.licence = 1\n"
    agent = start_agent(with_licence)
    first, second = (agent.submit("--resource", "licence=1", *FOREVER) for _ in range(2))
    agent.wait_running(first)
    agent.stop()
    agent.write_config("")
    agent.start()
    agent.cli("cancel", "--now", first)
    agent.wait_ended(first)
    assert agent.call("Why", id=second)["resource"] == "licence"
    agent.reload(with_licence)
    agent.wait_running(second)


def test_only_a_window_of_the_backlog_is_initialized_and_priority_jumps_it(start_agent):
    config = "[node]\ncpus = 1\nmemory = 4G\n[queue default]\npriorities = yes\n"
    agent = start_agent(config)
    blocker = agent.submit(*FOREVER)
    agent.wait_running(blocker)
    jobs = [agent.submit_raw("sh", "-c", "echo $CAPSCHED_JOB_ID >>order") for _ in range(8)]
    assert agent.json("queues")[0]["initialized_jobs"] == 2
    agent.reload(config + "init-jobs-per-user = 3\n")
    assert agent.json("queues")[0]["initialized_jobs"] == 3
    agent.call("Update", id=jobs[-1], priority=5)
    agent.cli("cancel", "--now", blocker)
    agent.cli("wait", *jobs)
    assert list(map(int, (agent.work / "order").read_text().split())) == [jobs[-1], *jobs[:-1]]


def test_acls_default_queues_and_admins_with_real_users(start_agent, alice, bob):
    agent = start_agent("[queue research]\nsubmit-acl = @research\ndefault-for = @research\n"
                        "[queue default]\nadmin-acl = alice\n")
    hers, his = agent.submit(*FOREVER, user=alice), agent.submit(*FOREVER, user=bob)
    assert (agent.job(hers)["queue"], agent.job(his)["queue"]) == ("research", "default")
    assert agent.cli("submit", "-q", "research", "true", user=bob, check=False).returncode == 1
    with agent.connect(bob) as connection, pytest.raises(VarlinkError, match="NotPermitted"):
        connection.call("Update", id=his, queue="research")
    assert agent.cli("cancel", hers, user=bob, check=False).returncode == 1
    agent.cli("cancel", "--now", his, user=alice)
    agent.wait_state(his, "cancelled")


@pytest.mark.parametrize("keys", ["default-for = @{0}", "submit-acl = @{0}\ndefault-for = {1}"])
def test_a_group_counts_from_the_reload_that_first_names_one(start_agent, keys):
    agent = start_agent("[queue default]\n[queue lab]\n")
    names = grp.getgrgid(os.getgid()).gr_name, pwd.getpwuid(os.getuid()).pw_name
    request = {"command": ["true"], "directory": str(agent.work)}
    with agent.connect() as connection:
        assert connection.call("Submit", **request)["queue"] == "default"
        agent.reload(f"[queue default]\n[queue lab]\n{keys.format(*names)}\n")
        assert connection.call("Submit", **request)["queue"] == "lab"


def test_a_group_counts_for_a_call_that_was_waiting_during_that_reload(start_agent):
    agent = start_agent("[queue default]\n[queue lab]\n")
    ended = agent.submit("true")
    agent.cli("wait", ended)
    request = {"command": ["true"], "directory": str(agent.work)}
    with agent.connect() as connection:
        connection.call("GetJob", id=ended)
        with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database:
            database.execute("BEGIN IMMEDIATE")
            # Reading the ended job has to wait for this submission, which waits for our lock.
            connection.send("Submit", request, oneway=True)
            connection.send("Submit", {**request, "after": [ended]})
            agent.reload("[queue default]\n[queue lab]\n"
                         f"default-for = @{grp.getgrgid(os.getgid()).gr_name}\n")
        assert connection.receive()["parameters"]["queue"] == "lab"


def test_a_group_of_admins_counts_where_no_other_list_names_a_group(start_agent, alice, bob):
    agent = start_agent("[queue default]\nadmin-acl = @research\n")
    his = agent.submit(*FOREVER, user=bob)
    agent.cli("cancel", "--now", his, user=alice)
    agent.wait_state(his, "cancelled")


def test_two_users_share_a_queue_equally(start_agent, alice, bob):
    agent = start_agent()
    blocker = agent.submit("--cpus", 4, *FOREVER)
    agent.wait_running(blocker)
    jobs = [agent.submit("--array", "1-10", *FOREVER, user=user) for user in (alice, bob)]
    agent.cli("cancel", "--now", blocker)
    wait_until(lambda: [agent.job(job)["task_counts"]["running"] for job in jobs] == [2, 2],
               "two tasks each")


def test_resources_may_be_named_as_their_options_are(start_agent):
    agent = start_agent("[node]\ncpus = 4\nmemory = 4G\nresource.GPUs = 2\n[queue default]\n"
                        "capacity.cpu = 3\ncapacity.mem = 1G\ncapacity.gpus = 1\n")
    assert agent.json("queues")[0]["guaranteed"] == {"cpus": 3, "memory": 1 << 30, "gpu": 1}
    assert agent.job(agent.submit("--resource", "gpus=1", "true"))["request"]["gpu"] == 1


def test_a_reload_cannot_move_a_device_that_is_held(start_agent):
    def node(*files):
        return f"[node]\ncpus = 4\nmemory = 4G\ndevices.card = {', '.join(files)}\n"

    agent = start_agent(node("/dev/full", "/dev/random"), fallback=True)
    job = agent.submit("--resource", "card=1", *FOREVER)
    agent.wait_running(job)
    assert f"/dev/full is held by job {job}" in agent.reload(node("/dev/random"), False).stderr
    agent.reload(node("/dev/full"))
