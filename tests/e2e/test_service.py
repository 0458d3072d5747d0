"""The installed service under systemd, shared by two ordinary users."""

import contextlib
import ctypes
import os
import struct
import subprocess
import urllib.request
from pathlib import Path

import pytest

from harness import cgroups, is_alive, machine, systemctl, wait_until
from harness.service import journalctl
from harness.waiting import scaled

SPIN = ("sh", "-c", "while :; do :; done")
MIB = 1 << 20


def two_queues(research, cpus=2, memory="1G", reclaim_within="5min"):
    return f"""
[node]
require-cgroups = yes
cpus = {cpus}
memory = {memory}

[queue research]
capacity = {research}%
reclaim-within = {reclaim_within}
default-for = @research

[queue default]
grace = 3s
"""


def cpu_ticks(pids):
    stats = [machine.read_proc(pid, "stat").rpartition(b")")[2].split() for pid in pids]
    return sum(int(fields[11]) + int(fields[12]) for fields in stats)


def counter(path, name):
    return int(dict(line.split() for line in path.read_text().splitlines())[name])


def processes_of(user):
    def belongs(pid):
        return f"\nUid:\t{user.uid}\t".encode() in machine.read_proc(pid, "status")

    return {pid for pid in machine.all_pids() if belongs(pid) and is_alive(pid)}


def task_cgroups(pid):
    return [directory for path in cgroups.paths_of(pid) if "queues" in path.parts
            for directory in cgroups.directories(path)]


class WriteWatch:
    """Which files of some directories get written, in order."""

    IN_MODIFY = 2

    def __init__(self, directories):
        libc = ctypes.CDLL(None)
        self.events = open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0)
        for directory in directories:
            watch = libc.inotify_add_watch(self.events.fileno(), bytes(directory), self.IN_MODIFY)
            assert watch > 0

    def finish(self):
        with self.events:
            data = self.events.read(MIB) or b""
        names = []
        while data:
            length = struct.unpack_from("iIII", data)[3]
            names.append(data[16:16 + length].rstrip(b"\0").decode())
            data = data[16 + length:]
        return names


def test_the_shipped_configuration_runs_a_users_job(service, alice):
    assert service.cli("run", "id", "--user", "--name", user=alice).stdout == "alice\n"
    assert service.state.stat().st_mode & 0o777 == 0o700
    for ability in ("containment", "cpu-shares", "cpu-ceiling", "memory-limit", "process-limit",
                    "devices", "process-accounting"):
        assert service.enforcement(ability) == "kernel", ability


def test_cpu_time_follows_the_guarantees_not_the_process_count(service, alice, bob,
                                                               record_property):
    service.reload(two_queues(70, cpus=10))
    spinners = []
    # With only one process for each CPU, research falls short whenever the kernel puts two on one.
    for user, tasks, cpus in ((alice, 4, 1.75), (bob, 16, 0.187)):
        job = service.submit("--array", f"1-{tasks}", "--cpus", cpus, "--mem", "16M", *SPIN,
                             user=user)
        spinners.append([service.wait_running(job, 1 + i)["pid"] for i in range(tasks)])

    def research_percent():
        before = [cpu_ticks(pids) for pids in spinners]

        def used():
            return [cpu_ticks(pids) - start for pids, start in zip(spinners, before)]

        wait_until(lambda: sum(used()) >= 12 * os.sysconf("SC_CLK_TCK"), "12 s of CPU time")
        research, default = used()
        return round(100 * research / (research + default), 1)

    # The weights follow who is busy, so the first spells may still show the start.
    spells = [research_percent()]
    while not 66 <= spells[-1] <= 74 and len(spells) < 3:
        spells.append(research_percent())
    record_property("research_percent", spells)
    assert 66 <= spells[-1] <= 74, spells


@pytest.mark.needs("memory-guarantee")
@pytest.mark.parametrize("protected", [True, False], ids=["guaranteed", "memory-low-zeroed"])
def test_page_cache_within_the_guarantee_survives_a_streaming_borrower(service, alice, bob,
                                                                       protected, record_property):
    service.reload(two_queues(70, memory="256M"))

    def read_file(user, megabytes, memory):
        job = service.submit(
            "--mem", memory, "sh", "-c",
            f"truncate -s {megabytes}M {user.name} && dd if={user.name} of=/dev/null bs=1M",
            user=user)
        assert service.wait_ended(job)["exit_code"] == 0

    unit = cgroups.TOP / service.unit_property("ControlGroup", "capsched-tasks.service")[1:]
    research = unit / "queues/research"
    read_file(alice, 100, "150M")
    wait_until(lambda: counter(research / "memory.stat", "file") >= 100 * MIB, "a full cache")
    if not protected:
        (research / "memory.low").write_text("0")
    read_file(bob, 500, "256M")

    assert counter(unit / "queues/memory.events.local", "max") > 0
    kept = counter(research / "memory.stat", "file") / MIB
    record_property("kept_mib", round(kept))
    assert kept >= 95 if protected else kept < 50


@pytest.mark.needs("memory-guarantee")
@pytest.mark.parametrize("protected", [True, False], ids=["shipped", "slice-zeroed"])
def test_a_machine_short_of_memory_takes_it_from_tasks_before_the_agent(service, bob, protected,
                                                                        record_property):
    service.reload(two_queues(70))
    # It is borrowed, since a guaranteed task's cache would be protected too.
    job = service.submit("--mem", "400M", "sh", "-c",
                         "truncate -s 300M cached && dd if=cached of=/dev/null bs=1M", user=bob)
    assert service.wait_ended(job)["exit_code"] == 0
    agent = cgroups.TOP / service.unit_property("ControlGroup")[1:]
    tasks = agent.with_name("capsched-tasks.service")
    slice_low = agent.parent / "memory.low"
    shipped = slice_low.read_text()
    before = [counter(unit / "memory.stat", "pgscan") for unit in (agent, tasks)]
    try:
        slice_low.write_text(shipped if protected else "0")
        (cgroups.TOP / "memory.reclaim").write_text("200M")
    finally:
        slice_low.write_text(shipped)

    of_agent, of_tasks = (counter(unit / "memory.stat", "pgscan") - count
                          for unit, count in zip((agent, tasks), before))
    record_property("agent_pages_scanned", of_agent)
    assert of_tasks > 0
    assert (of_agent == 0) == protected


def test_the_agent_and_the_keeper_outweigh_all_tasks_together(service):
    def weight(path):
        files = [group / name for group in cgroups.directories(path)
                 for name in ("cpu.weight", "cpu.shares")]
        return next(int(file.read_text()) for file in files if file.exists())

    agent = Path(service.unit_property("ControlGroup")[1:])
    tasks = agent.with_name("capsched-tasks.service")
    assert weight(agent) >= 10 * weight(tasks)
    # On v1 the keeper has no group, and competes as one process of the default weight.
    keeper = weight(tasks / "keeper") if (cgroups.TOP / tasks / "keeper").exists() else 1024
    assert keeper >= 8 * weight(tasks / "queues")


# The children leave the session and ignore TERM too.
STUBBORN = """
trap 'echo warned' TERM
echo "attempt $CAPSCHED_ATTEMPT"
while :; do
    setsid sh -c 'trap "" TERM; sleep 1000 & sleep 1000' &
    sleep 0.6
done 2>/dev/null
"""


def test_a_stubborn_borrower_is_reclaimed_by_the_deadline(service, alice, bob, record_property):
    # An emulator on a busy host needs seconds to end 30 processes. The kill comes earlier for a
    # victim that has booked much memory, so there it books 200G, which it never touches.
    memory, margin = ("200G", 8.6) if scaled(1) > 1 else ("256M", 0.9)
    kill_after = 5
    service.reload(two_queues(50, memory="500G", reclaim_within=f"{kill_after + margin:.1f}s"))
    guaranteed = service.submit("sleep", "1000", user=bob)
    neighbour = service.wait_running(guaranteed)
    borrower = service.submit("--mem", memory, "sh", "-c", STUBBORN, user=bob)
    victim = service.wait_running(borrower)
    assert (neighbour["borrowed"], victim["borrowed"]) == (False, True)
    wait_until(lambda: len(processes_of(bob)) > 5, "the borrower to fork")
    groups = task_cgroups(victim["pid"])
    watch = WriteWatch(groups)

    owner = service.submit("sleep", "1000", user=alice)
    waited = service.wait_running(owner)["started"] - service.job(owner)["submitted"]

    record_property("teardown_seconds", round(waited - kill_after, 2))
    assert kill_after - 0.1 <= waited <= kill_after + margin
    assert service.output(borrower).startswith("attempt 1\nwarned\n")
    assert {"cgroup.freeze", "freezer.state"} & set(watch.finish())
    task = service.task(borrower)
    assert task["state"] == "waiting"
    assert [(each["reason"], each["signal"]) for each in task["attempts"]] == [("reclaimed", 9)]
    # A process leaves its cgroup a moment before it becomes a zombie.
    wait_until(lambda: processes_of(bob) == {neighbour["pid"]}, "the victim's processes to go")
    assert service.wait_running(guaranteed)["pid"] == neighbour["pid"]
    wait_until(lambda: not any(group.exists() for group in groups), "the victim's cgroups to go")

    service.cli("cancel", "--now", owner, user=alice)
    wait_until(lambda: "attempt 2\n" in service.output(borrower), "the borrower to run again")


def test_a_task_over_its_memory_ends_and_its_neighbour_lives(service, alice, bob):
    service.reload(two_queues(50))
    neighbour = service.wait_running(service.submit("sleep", "1000", user=alice))
    job = service.submit("--mem", "32M", "sh", "-c", "tail /dev/zero; sleep 1000", user=bob)

    assert service.wait_ended(job)["reason"] == "out-of-memory"
    assert service.cli("wait", job, user=bob, check=False).returncode != 0
    assert processes_of(bob) == set()
    assert processes_of(alice) == {neighbour["pid"]}


@pytest.mark.parametrize("how", ["restart", "kill"])
def test_a_restart_of_the_agent_ends_no_task_and_loses_no_job(service, alice, bob, how):
    service.reload(two_queues(50))
    os.mkfifo(service.work / "gate")
    ending = service.submit("sh", "-c", "read line <gate; exit 7", user=alice)
    lasting = service.submit("sleep", "1000", user=bob)
    pids = [service.wait_running(job)["pid"] for job in (ending, lasting)]
    waiting = service.submit("echo", "ran", user=alice)
    old_agent = service.pid

    if how == "restart":
        service.restart()
    else:
        machine.kill(old_agent)
    wait_until(lambda: service.pid != old_agent and service.answers(), "a new agent")

    assert [service.wait_running(job)["pid"] for job in (ending, lasting)] == pids
    assert all(map(is_alive, pids))
    assert service.job(waiting)["state"] == "waiting"
    (service.work / "gate").write_text("\n")
    assert service.wait_ended(ending)["exit_code"] == 7
    assert service.wait_ended(waiting)["exit_code"] == 0
    assert service.output(waiting) == "ran\n"


def test_the_journal_tells_a_jobs_life(service, alice, bob):
    service.reload(two_queues(50, reclaim_within="2s"))
    service.wait_running(service.submit("sleep", "1000", user=bob))
    job = service.submit("sh", "-c", 'test "$CAPSCHED_ATTEMPT" = 2 || exec sleep 1000', user=bob)
    service.wait_running(job)
    service.submit("true", user=alice)
    service.wait_state(job, "succeeded")

    def events():
        return [entry["CAPSCHED_EVENT"] for entry in service.journal(f"CAPSCHED_JOB={job}")]

    wait_until(lambda: "job-finished" in events(), "the job's end in the journal")
    assert events() == ["job-submitted", "task-started", "reclaim-warned", "task-ended",
                        "task-requeued", "task-started", "task-ended", "job-finished"]
    entries = service.journal(f"CAPSCHED_JOB={job}")
    assert {(each["CAPSCHED_USER"], each["CAPSCHED_QUEUE"]) for each in entries} == \
        {("bob", "default")}
    assert "research" in entries[2]["MESSAGE"]
    assert entries[3]["CAPSCHED_REASON"] == "reclaimed"
    catalog = journalctl("--list-catalog")
    assert all(entry["MESSAGE_ID"] in catalog for entry in entries)


def test_a_bad_file_fails_the_reload_and_the_old_configuration_stays(service):
    service.reload(two_queues(70))
    agent = service.pid

    refused = service.reload("[queue research]\ncapacty = 10%\n", check=False)

    assert refused.returncode != 0
    wait_until(lambda: "/etc/capsched.conf:2" in service.log(), "the error in the journal")
    assert {queue["path"]: queue["percent"] for queue in service.call("ListQueues")["queues"]} == \
        {"research": 70, "default": 30}
    assert (service.pid, service.unit_property("ActiveState")) == (agent, "active")


def test_a_daemon_reload_changes_no_limit(service, alice):
    """Weights and protection against outside use move by themselves, so that is off."""
    service.reload(two_queues(70).replace("[node]", "[node]\noutside-use = no"))
    pid = service.wait_running(service.submit("--mem", "64M", "sleep", "1000", user=alice))["pid"]
    names = ("cpu.weight", "cpu.shares", "memory.max", "memory.low", "memory.limit_in_bytes",
             "pids.max", "devices.list")

    def settings():
        return {group / name: (group / name).read_text() for task in task_cgroups(pid)
                for group in (task, task.parent, task.parent.parent)
                for name in names if (group / name).exists()}

    before = settings()
    systemctl("daemon-reload")
    assert f"{64 * MIB}\n" in before.values()
    assert settings() == before


def test_the_units_sandbox_and_precedence_do_not_reach_tasks(service, alice):
    pid = service.wait_running(service.submit("sleep", "1000", user=alice))["pid"]

    def confinement(process):
        status = machine.read_proc(process, "status").decode()
        return {
            "seccomp": "Seccomp:\t0" not in status,
            "no new privileges": "NoNewPrivs:\t0" not in status,
            "own mounts": os.readlink(f"/proc/{process}/ns/mnt") != os.readlink("/proc/1/ns/mnt"),
            "never killed for memory": int(machine.read_proc(process, "oom_score_adj")) == -1000,
        }

    assert all(confinement(service.pid).values())
    assert not any(confinement(pid).values())


def test_stopping_the_agent_leaves_tasks_and_stopping_their_unit_ends_them(service, alice):
    job = service.submit("sleep", "1000", user=alice)
    pid = service.wait_running(job)["pid"]

    systemctl("stop", "capsched.service")
    assert is_alive(pid)
    assert Path("/run/capsched").is_dir()
    systemctl("stop", "capsched-tasks.service")
    assert not is_alive(pid)

    systemctl("start", "capsched.service")
    wait_until(lambda: len(service.task(job)["attempts"]) == 2, "the task to run again")
    assert service.task(job)["attempts"][0]["reason"] == "node-lost"


def test_the_metrics_unit_serves_once_it_is_started(service):
    def scrape():
        with contextlib.suppress(OSError):
            return urllib.request.urlopen("http://127.0.0.1:9464/metrics").read().decode()

    assert service.unit_property("ActiveState", "capsched-metrics.service") == "inactive"
    systemctl("start", "capsched-metrics.service")
    try:
        assert 'queue="default"' in wait_until(scrape, "the metrics")
    finally:
        systemctl("stop", "capsched-metrics.service")


def test_the_web_unit_serves_as_an_ordinary_user(service):
    def fetch(path):
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:9465/{path}").read().decode()

    assert service.unit_property("ActiveState", "capsched-web.service") == "inactive"
    systemctl("start", "capsched-web.service")
    try:
        assert '"default"' in wait_until(lambda: fetch("api/now"), "the page's data")
        assert "Chart.js" in fetch("chart.min.js")
        assert os.stat(f"/proc/{service.unit_property('MainPID', 'capsched-web.service')}").st_uid
    finally:
        systemctl("stop", "capsched-web.service")


def test_systemd_finds_no_fault_in_the_units(service):
    result = subprocess.run(["systemd-analyze", "verify", "--man=no", "capsched.service",
                             "capsched-tasks.service", "capsched-metrics.service",
                             "capsched-web.service"],
                            capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
