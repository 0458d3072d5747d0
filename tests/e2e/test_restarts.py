"""What the agent starts with: a bad configuration, a lock that lingers, a damaged drain, a
backup."""

import contextlib
import ctypes
import json
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from clusters import config, followers_of, leader_of, nodes_of, wait_node_state
from harness import wait_until
from harness.service import UNITS, systemctl
from tasks import shell, until_exists

FOREVER = ("sleep", "1000")
GOOD = "[queue open]\ncapacity = 30%\n[queue other]\n"
TYPO = "[queue open]\ncapcity = 40%\n"
EX_CONFIG = 78
SYS_PIDFD_GETFD = 438


def percents(agent):
    return {queue["path"]: queue["percent"] for queue in agent.call("ListQueues")["queues"]}


def problems(agent):
    result = agent.cli("health", "--json", check=False)
    names = [(each["name"], each["node"]) for each in json.loads(result.stdout)["problems"]]
    assert result.returncode == (1 if names else 0)
    return names


def refused_nodes(agent):
    return agent.json("metrics")["capsched_config_refused_nodes"]


def check_only(agent):
    return subprocess.run([*agent.command, "--check"], env=agent.environment(), text=True,
                          capture_output=True, timeout=60)


def link_to_nowhere(path):
    path.unlink()
    path.symlink_to("/nonexistent/file")


@pytest.mark.parametrize("harm", [
    lambda agent: agent.write_config(TYPO),
    lambda agent: agent.write_drop_in("50-more", "[queue other]\ncapacity = 90%\n"),
    lambda agent: agent.config_file.write_bytes(b"\0" * 100),
    lambda agent: agent.config_file.unlink(),
    lambda agent: link_to_nowhere(agent.directory / "capsched.conf.d/50-more.conf"),
], ids=["typo", "drop-in", "zeros", "missing", "dangling"])
def test_a_bad_file_at_start_leaves_the_last_good_one_in_force(agent, harm):
    more = "[queue other]\ncapacity = 50%\n## end\n[queue shut]\nstate = stopped"
    agent.write_drop_in("50-more", more)
    agent.reload(GOOD)
    job = agent.submit("-q", "open", *FOREVER)
    pid = agent.wait_running(job)["pid"]
    harm(agent)
    for _ in range(2):
        agent.kill()
        agent.start()
        assert percents(agent) == {"open": 30, "other": 50, "shut": 20}
    assert agent.wait_running(job)["pid"] == pid
    agent.cli("run", "-q", "open", "true")
    assert "stopped" in agent.cli("submit", "-q", "shut", "true", check=False).stderr
    agent.wait_logged("serves with the last good one")
    assert check_only(agent).returncode == 0


def test_a_refused_configuration_shows_everywhere_until_a_good_reload(start_agent):
    agent = start_agent(GOOD)
    name = agent.json("nodes")[0]["name"]

    def shown():
        return [problems(agent) == [("config-refused", name)], refused_nodes(agent) == 1,
                "capcity" in agent.cli("health", check=False).stdout,
                "capcity" in agent.cli("doctor").stdout,
                "configuration refused" in agent.cli("nodes").stdout]

    assert not any(shown())
    agent.reload(TYPO, check=False)
    assert all(shown())
    agent.restart()
    assert all(shown())
    agent.reload(GOOD)
    assert not any(shown())


@pytest.mark.parametrize("harm, cause", [
    (Path.unlink, "capcity"),
    (lambda copy: os.truncate(copy, copy.stat().st_size - 8), "not as the agent wrote it"),
    (lambda copy: copy.write_text(copy.read_text().replace("capacity", "obsolete")), "obsolete"),
], ids=["none", "cut short", "refused"])
def test_with_no_usable_copy_the_agent_does_not_guess(start_agent, harm, cause):
    agent = start_agent(GOOD)
    job = agent.submit("-q", "open", *FOREVER)
    pid = agent.wait_running(job)["pid"]
    agent.stop()
    harm(agent.state / "last-good.conf")
    agent.write_config(TYPO)
    agent.launch()
    assert agent.wait_exit() == EX_CONFIG and cause in agent.log()
    assert check_only(agent).returncode == EX_CONFIG
    agent.revive()
    assert agent.wait_running(job)["pid"] == pid


def test_a_copy_that_cannot_be_renewed_is_not_kept(start_agent):
    agent = start_agent(GOOD)
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
    assert "Cannot keep a copy" in agent.reload("[queue new]\n" + "#\n" * (1 << 20)).stderr
    assert not list(agent.state.glob("last-good*"))


def test_the_leader_tells_of_a_node_that_refused_its_configuration(start_cluster):
    cluster = start_cluster(config(), nodes=2)
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    node.write_config(config(TYPO))
    node.kill()
    node.start()
    wait_until(lambda: problems(leader) == [("config-refused", node.name)], "the leader to tell")
    assert refused_nodes(leader) == 1 and "capcity" in node.cli("doctor").stdout
    node.reload(config())
    wait_until(lambda: not problems(leader), "the leader to call it healthy")


def test_the_service_neither_loops_nor_keeps_quiet_over_a_bad_file(service):
    def state():
        return service.unit_property("ActiveState"), service.unit_property("NRestarts")

    service.reload(GOOD)
    service.reload(TYPO + "grace = soon\n", check=False)
    service.restart()
    assert state() == ("active", "0") and percents(service) == {"open": 30, "other": 70}
    assert "CONFIGURATION REFUSED" in service.unit_property("StatusText")
    service.wait_logged("is serving node")
    wait_until(lambda: service.log().count("'soon'") >= 2, "both errors of the start")
    assert (service.log().count("'capcity'"), service.log().count("'soon'")) == (2, 2)
    service.reload(GOOD)
    assert "REFUSED" not in service.unit_property("StatusText")

    service.config_file.write_text(TYPO)
    (service.state / "last-good.conf").unlink()
    systemctl("restart", "capsched.service", check=False)
    assert state() == ("failed", "0")
    assert "there is no good one" in service.unit_property("StatusText")


def test_a_slow_mount_delays_the_boot_but_no_restart(service, afterwards):
    go = service.work / "mounted"
    unit = Path("/run/systemd/system/autofs.service")
    unit.write_text("[Service]\nType=oneshot\nRemainAfterExit=yes\n"
                    f"ExecStart=sh -c '{until_exists(str(go))}'\n")
    afterwards.callback(unit.unlink)
    afterwards.callback(systemctl, "stop", unit.name)
    systemctl("stop", *UNITS)
    systemctl("start", "--no-block", unit.name, "capsched.service")
    jobs = systemctl("list-jobs").stdout
    assert all(re.search(rf"{name} +start +waiting", jobs) for name in UNITS), jobs
    go.touch()
    wait_until(service.answers, "the agent to start")

    go.unlink()
    systemctl("restart", "--no-block", unit.name)
    service.restart()
    assert service.answers()


def test_a_file_server_that_is_down_does_not_hold_up_a_restart(service):
    """A FUSE mount whose server never answers hangs whoever looks at it, as NFS does. The unit's
    sandbox is what might look: ProtectSystem=strict does, unless ProtectHome=read-only is set."""
    place = "/home"
    subprocess.run(["modprobe", "fuse"], check=True)
    server = os.open("/dev/fuse", os.O_RDWR)
    subprocess.run(["mount", "-i", "-t", "fuse", "-o",
                    f"fd={server},rootmode=40000,user_id=0,group_id=0,allow_other", "none", place],
                   pass_fds=[server], check=True)
    try:
        service.restart()
        assert service.answers()
    finally:
        os.close(server)
        subprocess.run(["umount", "--lazy", "--no-canonicalize", place], check=True)


def test_a_start_right_after_a_kill_is_not_a_second_agent(agent):
    for _ in range(20):
        killed, agent.process = agent.process, None
        killed.send_signal(signal.SIGKILL)
        agent.start()
        killed.wait()


def copy_descriptors(pid, is_wanted):
    """As a child has them between its clone and its exec."""
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    process = os.pidfd_open(pid)
    copies = [syscall(SYS_PIDFD_GETFD, process, int(link.name), 0)
              for link in Path(f"/proc/{pid}/fd").iterdir() if is_wanted(os.path.realpath(link))]
    os.close(process)
    assert copies and min(copies) >= 0, os.strerror(ctypes.get_errno())
    return copies


def test_a_killed_agents_lock_and_socket_may_outlast_it(agent, afterwards):
    agent.wait_logged("is serving node")
    sockets = {f"socket:[{line.split()[6]}]"
               for line in Path("/proc/net/unix").read_text().splitlines()
               if line.endswith(str(agent.socket))}
    for copy in copy_descriptors(agent.pid, lambda target: Path(target).name in sockets):
        afterwards.callback(os.close, copy)
    (lock,) = copy_descriptors(agent.pid, lambda target: target.endswith("agent.lock"))
    agent.kill()
    second = agent.launch()
    wait_until(lambda: second.poll() or "Waiting for the last" in agent.log(), "it to try the lock")
    os.close(lock)
    wait_until(lambda: second.poll() or agent.log().count("is serving node") == 2, "it to start")
    assert second.poll() is None
    agent.cli("run", "true")


def execute(database, statement):
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize("value", ["''", "'soon'", "'-5'", "x'00ff'"])
def test_a_node_whose_drain_is_damaged_stays_drained(agent, value):
    agent.cli("drain")
    job = agent.submit("true")
    agent.stop()
    execute(agent.state / "jobs.db", f"UPDATE settings SET value = {value} WHERE name = 'drain'")
    agent.start()
    assert agent.json("nodes")[0]["state"] == "decommissioned"
    agent.cli("undrain")
    agent.cli("wait", job)


def test_a_node_that_joins_gets_its_drain_without_the_leader_reading_its_database(start_cluster):
    cluster = start_cluster(config(), nodes=1)
    leader = leader_of(cluster)
    (database,) = leader.state.glob("cluster-*.db")
    leader.stop()
    execute(database, "INSERT INTO settings VALUES ('drain node2', '9223372036854775807')")
    leader.start()
    wait_node_state(leader, "node1", "active")
    execute(database, "DELETE FROM settings WHERE name = 'drain node2'")
    cluster.add_node()
    wait_until(lambda: nodes_of(leader).get("node2", {}).get("capacity"), "the node to join")
    wait_node_state(leader, "node2", "decommissioned")


@pytest.mark.parametrize("on_a_new_disk", [False, True])
def test_a_restored_backup_runs_no_job_twice(agent, on_a_new_disk):
    blocker = agent.submit("--cpus", 4, *FOREVER)
    agent.wait_running(blocker)
    job = agent.submit(*shell("echo once >>ran"))
    backup = agent.directory / "backup.db"
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as live, \
            contextlib.closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    agent.cli("cancel", blocker)
    later = agent.submit("true")
    agent.cli("wait", job, later)
    agent.stop()
    wait_until(lambda: not agent.processes(), "the keeper to end")
    for path in agent.state.glob("*" if on_a_new_disk else "jobs.db*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copy(backup, agent.state / "jobs.db")

    agent.start()
    assert "restored from a backup" in (agent.json("nodes")[0]["message"] or "")
    agent.restart()
    assert agent.json("nodes")[0]["state"] == "decommissioned"
    agent.cli("cancel", job, blocker)
    agent.cli("undrain")
    agent.restart()
    newest = agent.submit("true")
    agent.cli("wait", newest)
    assert (agent.work / "ran").read_text() == "once\n"
    assert on_a_new_disk or newest > later
