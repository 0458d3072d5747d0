"""A keeper that is told to stop gives its tasks their warning and their grace, and the time for
which the node is down goes on nobody's account."""

import os
import signal
import subprocess
import time

import pytest

import warned
from harness import is_alive, systemctl, wait_until
from tasks import ON_EACH_BACK_END, shell, until_exists, wait_for_lines

LONG_GRACE = "[queue default]\ngrace = 1h\n"
NOTE = ("capsched: The task was stopped. Its node was shut down, or capsched-tasks.service was "
        "stopped.\n")
# Its second attempt only waits, and so leaves the first one's files alone.
SAVES = '[ "$CAPSCHED_ATTEMPT" = 1 ] || exec sleep 1000; TRAIN | cat; touch next'


def terminate_keeper(agent):
    pids = agent.keeper_pids()
    os.kill(pids[0], signal.SIGTERM)
    return pids


def wait_gone(pids):
    wait_until(lambda: not any(map(is_alive, pids)), "the keeper to end")


def first_attempt(client, job):
    return wait_until(lambda: [each for each in client.task(job)["attempts"] if each["ended"]],
                      f"the first attempt of job {job} to end")[0]


def assert_saved_and_requeued(client, job):
    assert first_attempt(client, job)["reason"] == "node-lost"
    assert client.wait_running(job)["attempt"] == 2
    assert warned.signals(client) == ["MainProcess SIGUSR1"]
    assert client.output(job) == warned.PRINTED + NOTE
    assert not (client.work / "next").exists()


@ON_EACH_BACK_END
def test_the_keeper_alone_thaws_and_warns_a_task(start_agent, back_end):
    agent = start_agent(LONG_GRACE)
    job = warned.submit(agent, SAVES, "--warn-signal", "USR1")
    agent.cli("suspend", job)
    agent.wait_ended(agent.submit("true"))
    agent.stop()
    keeper = terminate_keeper(agent)
    warned.let_it_save(agent)
    wait_gone(keeper)
    assert (agent.work / f"capsched-{job}.out").read_text() == warned.PRINTED + NOTE
    agent.start()
    agent.cli("resume", job, check=False)
    assert_saved_and_requeued(agent, job)


def test_no_task_starts_while_the_keeper_stops(start_agent):
    agent = start_agent(LONG_GRACE)
    job = warned.submit(agent, SAVES, "--warn-signal", "USR1")
    terminate_keeper(agent)
    wait_until(lambda: "its keeper is stopping" in agent.log())
    later = agent.submit("true")
    assert agent.job(later)["state"] == "waiting"
    warned.let_it_save(agent)
    assert_saved_and_requeued(agent, job)
    assert agent.wait_ended(later)["exit_code"] == 0


def test_a_warning_is_not_repeated_and_the_grace_has_an_end(start_agent):
    agent = start_agent("[queue default]\ngrace = 1500ms\n")
    job = warned.submit(agent, "TRAIN")
    agent.cli("cancel", job)
    warned.wait_for(agent.work / "signals")
    agent.stop()
    wait_gone(terminate_keeper(agent))
    assert not is_alive(int(warned.wait_for(agent.work / "ready")))
    assert warned.signals(agent) == ["MainProcess SIGTERM"]
    agent.start()
    assert agent.wait_ended(job)["reason"] == "cancelled"


@pytest.mark.parametrize("left, reason", [("md5sum /dev/zero", "node-lost"),
                                          ("sleep 1000", "exited")])
def test_a_task_whose_first_process_has_exited_is_lost_only_if_it_works(agent, left, reason):
    agent.submit("sleep", "1000")
    job = agent.submit(*shell(f"{left} & echo $! >left; {until_exists('go')}"))
    first, other = agent.wait_running(job)["pid"], int(wait_for_lines(agent.work / "left")[0])
    agent.stop()
    (agent.work / "go").touch()
    wait_until(lambda: not is_alive(first))
    wait_gone(terminate_keeper(agent))
    assert not is_alive(other)
    agent.start()
    assert first_attempt(agent, job)["reason"] == reason


def change_boot_id(agent):
    with (agent.state / "attempts").open("r+b") as records:
        records.seek(len("capsched records"))
        records.write(b"earlier")


@pytest.mark.parametrize("how", ["stop", "reboot", "power cut", "exit in its grace"])
def test_downtime_is_not_billed(start_agent, how):
    agent = start_agent(LONG_GRACE)
    job = agent.submit(*shell(f"trap '' TERM; echo >up; {until_exists('go')}")
                       if "grace" in how else shell("echo >up; exec sleep 1000"))
    pid = agent.wait_running(job)["pid"]
    wait_for_lines(agent.work / "up")
    if "grace" in how:
        agent.cli("cancel", job)
    agent.stop()
    began_to_stop = time.time()
    keeper = agent.keeper_pids()
    if "grace" in how:
        (agent.work / "go").touch()
    elif how == "power cut":
        for each in (*keeper, pid):
            os.kill(each, signal.SIGKILL)
    else:
        terminate_keeper(agent)
    wait_gone(keeper)
    was_down = time.time()
    if how in ("reboot", "power cut"):
        change_boot_id(agent)
    agent.start()
    attempt = first_attempt(agent, job)
    assert (attempt["started"] if how == "power cut" else began_to_stop) <= attempt["ended"] \
        <= was_down


@pytest.mark.parametrize("units", [["capsched-tasks.service"],
                                   ["capsched.service", "capsched-tasks.service"]],
                         ids=["with the agent", "as at a reboot"])
def test_systemctl_stop_gives_a_frozen_task_its_warning_and_its_grace(service, alice, units):
    # A grace above the unit's timeout, without the test having to wait for 30 s.
    drop_in = "/run/systemd/system/capsched-tasks.service.d"
    os.makedirs(drop_in, exist_ok=True)
    try:
        with open(f"{drop_in}/timeout.conf", "w") as file:
            file.write("[Service]\nTimeoutStopSec=2s\n")
        systemctl("daemon-reload")
        service.reload(LONG_GRACE)
        job = warned.submit(service, SAVES, "--warn-signal", "USR1", user=alice)
        service.cli("suspend", job)
        with subprocess.Popen(["systemctl", "stop", *units]) as stop:
            warned.wait_for(service.work / "signals")
            with pytest.raises(subprocess.TimeoutExpired):
                stop.wait(3)
            warned.let_it_save(service)
    finally:
        (service.work / "go").touch()
        os.remove(f"{drop_in}/timeout.conf")
        systemctl("daemon-reload")
    was_down = time.time()
    assert service.unit_property("Result", "capsched-tasks.service") == "success"
    systemctl("start", "capsched.service", "capsched-tasks.service")
    service.cli("resume", job, check=False)
    assert_saved_and_requeued(service, job)
    assert first_attempt(service, job)["ended"] <= was_down
    assert first_attempt(service, job)["cpu_seconds"] > 0
