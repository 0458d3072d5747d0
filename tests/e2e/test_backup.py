"""backup and restore, on one machine and in a cluster."""

import contextlib
import os
import signal
import sqlite3
from pathlib import Path

import pytest

from borrowing import require_crash_points
from clusters import config, followers_of, wait_all_active, wait_node_state
from harness import User, scaled, wait_until
from tasks import MIB, shell, until_exists

PREFIX = "/capsched/capsched/"
COPY = "cluster-capsched.db"
NO_SUCH_FILE = "No such file or directory"


def select(path, query):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def states_of(agent):
    return [(job["name"], job["state"]) for job in agent.json("jobs", "--all")]


def history_of(agent):
    return [job for job in agent.json("history") if job["ended"]]


def refusal(agent, *arguments, **options):
    result = agent.cli(*arguments, check=False, **options)
    assert result.returncode == 1 and not result.stdout
    return result.stderr


def fill(agent):
    """Leaves jobs in every state."""
    agent.wait_ended(agent.submit("--name", "good", "--array", "1-2", "true"))
    agent.wait_ended(agent.submit("--name", "bad", *shell("exit 3")))
    running = agent.submit("--name", "running", *shell(until_exists("go")))
    agent.wait_running(running)
    agent.cli("hold", agent.submit("--name", "held", "--after", running, "true"))
    agent.submit("--name", "waiting", "--after", running, *shell("echo $SECRET"),
                 env={"SECRET": "hunter2"})


def assert_goes_on(restored, original, history):
    """`restored` has a backup of what fill() left."""
    assert history_of(restored) == history != []
    assert states_of(restored) == [("good", "succeeded"), ("bad", "failed"), ("running", "waiting"),
                                   ("held", "held"), ("waiting", "waiting")]
    for each in restored.json("nodes"):
        wait_node_state(restored, each["name"], "decommissioned")
    (original.work / "go").touch()
    last = restored.json("jobs")[-1]["id"]
    restored.cli("undrain")
    assert restored.wait_ended(last)["exit_code"] == 0
    assert restored.output(last) == "hunter2\n"
    assert restored.submit("true") == last + 1


def test_a_machine_is_backed_up_in_private_and_restored_on_another(start_agent):
    original, fresh = start_agent(), start_agent()
    fill(original)
    backup = original.work / "backup.db"
    original.cli("backup", backup, umask=0)
    assert backup.stat().st_mode & 0o777 == 0o600
    assert "replaces no file" in refusal(original, "backup", backup)
    assert "This machine has jobs" in refusal(original, "restore", backup)
    history = history_of(original)
    original.cancel_all()

    assert "capsched undrain" in fresh.cli("restore", backup).stdout
    assert "restored already" in refusal(fresh, "restore", backup)
    fresh.restart()
    assert_goes_on(fresh, original, history)
    assert [path.name for each in (original, fresh) for pattern in ("backup*", "restore*")
            for path in (*each.state.glob(pattern), *each.work.glob(pattern))] == ["backup.db"]


@contextlib.contextmanager
def backup_under_way(agent, name):
    """The command has made its partial file, and the agent has yet to fill it."""
    os.kill(agent.pid, signal.SIGSTOP)
    try:
        command = agent.popen("backup", name)
        descriptors = Path(f"/proc/{command.pid}/fd")
        wait_until(lambda: list(agent.work.glob(f"{name}.part-*")) and
                   any(map(Path.is_socket, descriptors.iterdir())), "the command to connect")
        yield command
    finally:
        os.kill(agent.pid, signal.SIGCONT)


def test_an_interrupted_backup_leaves_no_file(agent):
    with backup_under_way(agent, "saved") as command:
        command.terminate()
        assert command.wait(scaled(10)) == -signal.SIGTERM
    assert not list(agent.work.glob("saved*"))


def test_a_backup_does_not_replace_a_file_that_was_made_meanwhile(agent):
    with backup_under_way(agent, "saved") as command:
        (agent.work / "saved").write_text("mine")
    assert "File exists" in command.communicate(timeout=scaled(30))[1]
    assert command.returncode == 1
    assert [path.read_text() for path in agent.work.glob("saved*")] == ["mine"]


def test_a_file_that_is_no_sound_backup_is_refused_with_the_cause(start_agent):
    original, fresh = start_agent(), start_agent()
    original.submit("--hold", "echo", "unmistakable")
    original.cli("backup", "good")
    good = (original.work / "good").read_bytes()
    pages = good[:len(good) // 4096 * 4096]
    for contents, cause in [(b"", "not a backup"), (b"jobs\n" * 1000, "not a backup"),
                            (good.replace(b"unmistakable", b"unmistakably"), "checksum"),
                            (good[:-1], "checksum"), (good[:len(good) // 2], "cut short"),
                            (pages[:-4096], "cut short"),
                            (pages[:63] + b"\x63" + pages[64:], "version 99"),
                            (pages[:68] + b"else" + pages[72:], "not one of capsched")]:
        (fresh.work / "bad").write_bytes(contents)
        assert cause in refusal(fresh, "restore", "bad")
    assert NO_SUCH_FILE in refusal(fresh, "restore", "missing")
    assert "not a regular file" in refusal(fresh, "restore", fresh.work)
    assert "jobs.db-wal" in refusal(fresh, "restore", original.state / "jobs.db")
    assert NO_SUCH_FILE in refusal(original, "backup", "missing/backup")
    assert "in no cluster" in refusal(original, "remove-node", "any")
    fresh.cli("restore", original.work / "good")
    assert states_of(fresh) == [("echo", "held")]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
def test_only_root_may_back_up_restore_or_remove(agent):
    (agent.work / "file").touch(0o644)
    for verb, argument in (("backup", "new"), ("restore", "file"), ("remove-node", "any")):
        assert "Only root" in refusal(agent, verb, argument, user=User.named("nobody"))
    assert [path.name for path in agent.work.iterdir()] == ["file"]


def test_a_cluster_is_backed_up_on_any_node_and_restored_on_all(start_cluster, start_agent):
    original, fresh = start_cluster(config(), nodes=2), start_cluster(config(), nodes=2)
    (node,), (first,) = followers_of(original), followers_of(fresh)
    fill(node)
    backup = node.work / "backup.db"
    node.cli("backup", backup)
    history = history_of(node)
    assert "The cluster has jobs" in refusal(node, "restore", backup)
    assert "of a cluster" in refusal(start_agent(), "restore", backup)
    node.cli("drain", "node1")
    node.cli("drain", "node2")
    first.cli("drain")
    first.cli("undrain")  # which is no consent to run the backup's jobs

    assert "capsched undrain" in first.cli("restore", backup).stdout
    late = fresh.add_node(config(cluster="may-lead = no"))
    wait_node_state(first, late.name, "decommissioned")
    assert "may-lead = no" in refusal(late, "backup", "none")
    ended = "SELECT * FROM attempts WHERE reason != 'node-lost' AND ended NOT NULL"
    for each in fresh.nodes[:2]:
        wait_until(lambda: select(each.state / COPY, ended) == select(backup, ended) != [],
                   f"{each.name} to have the history")
    assert_goes_on(first, node, history)


def test_a_restored_job_that_is_retried_later_drains_no_node(start_cluster, start_agent):
    alone = start_agent()
    job = alone.submit(*shell("test -e again && exec sleep 1000"))
    alone.wait_ended(job)
    alone.cli("backup", "backup.db")
    (alone.work / "again").touch()
    (node,) = start_cluster(config(), nodes=1).nodes
    assert "undrain" not in node.cli("restore", alone.work / "backup.db").stdout
    node.cli("retry", job)
    node.wait_running(job)
    node.restart()
    wait_node_state(node, node.name, "active")


def test_what_the_last_release_stored_is_backed_up_and_restored_whole(
        start_cluster, start_agent, programs, previous_programs):
    """The manual of that release had sqlite3 make the backup."""
    alone = start_agent(programs=previous_programs)
    cluster = start_cluster(config(), nodes=0)
    node = cluster.add_node(programs=previous_programs)
    for old in (alone, node):
        fill(old)
    with contextlib.closing(sqlite3.connect(alone.state / "jobs.db")) as database, \
            contextlib.closing(sqlite3.connect(alone.work / "backup.db")) as copy:
        database.backup(copy)
    # Only etcd has the cluster's jobs now.
    node.stop()
    for path in node.state.glob(COPY + "*"):
        path.unlink()
    node.programs = programs
    node.start()
    node.cli("backup", "backup.db")

    for old, fresh in ((alone, start_agent()), (node, start_cluster(config(), nodes=1).nodes[0])):
        old.stop()
        old.programs = programs
        old.start()
        history = history_of(old)
        old.cli("drain")
        old.cancel_all()
        fresh.cli("restore", old.work / "backup.db")
        assert_goes_on(fresh, old, history)


@pytest.mark.crash
def test_a_restore_into_a_cluster_goes_on_after_a_crash(start_cluster, start_agent):
    """The backup is of one machine, and its history is sent in several parts."""
    alone = start_agent()
    require_crash_points(alone)
    for _ in range(12):
        alone.wait_ended(alone.submit_raw("script", script="#!/bin/sh\n" + "#" * (MIB // 2)))
    alone.cli("backup", "backup.db")
    cluster = start_cluster(config(), nodes=0)
    node = cluster.add_node(env={"CAPSCHED_CRASH_AT": "handover-sent"})
    restore = node.popen("restore", alone.work / "backup.db")
    for n_jobs in (1, 9):
        assert node.wait_exit() == -signal.SIGKILL
        assert select(node.state / COPY, "SELECT count(*) FROM jobs") == [(n_jobs,)]
        cluster.etcd.delete(PREFIX + "handover")  # sooner than its lease would
        node.env = node.env if n_jobs == 1 else {}
        node.launch()
    assert restore.wait(scaled(30)) == 0
    assert history_of(node) == history_of(alone) != []
    wait_all_active(cluster)
