"""A user gets their part of a queue back from a teammate, who loses no work."""

import fcntl
import re
from pathlib import Path

from borrowing import FOREVER, assert_unharmed, reasons_of, until_told, wait_holding, why
from harness import scaled, wait_until
from tasks import MIB, shell


def counts(client, job):
    return client.job(job)["task_counts"]


def test_a_second_user_has_half_by_the_deadline_and_the_first_loses_nothing(
        service, guest, alice, bob, afterwards, record_property):
    within = 20
    shipped = service.config_file.read_text()
    service.reload(shipped.replace("[node]\n", "[node]\ncpus = 12\n") +
                   f"[defaults]\nreclaim-within = {within}s\n")
    # The tasks wait for a lock, which costs an emulator nothing, and then end at once.
    gate = afterwards.enter_context((service.work / "gate").open("w"))
    fcntl.flock(gate, fcntl.LOCK_EX)
    command = shell("echo begun; flock -s gate true; echo ended")
    hers = service.submit("--array", "1-40", *command, user=alice)
    wait_until(lambda: counts(service, hers)["running"] == 12, "alice to fill the node")

    his = service.submit("--array", "1-8", *command, user=bob)
    claims = wait_until(lambda: service.call("GetQueue", path="default")["claims"], "his claims")
    assert {(each["user"], each["ground"]) for each in claims} == {(bob.name, "part")}
    assert "Its user is below their part of the queue" in why(service, his)
    wait_until(lambda: counts(service, his)["running"] == 6, "bob to have 6 CPUs",
               timeout=within + 30)
    job = service.job(his)
    wait = max(attempt["started"] for task in job["tasks"] for attempt in task["attempts"]) - \
        job["submitted"]
    record_property("seconds_until_six_cpus", round(wait, 1))
    # An emulator can take longer to start six tasks than the margin that is left for it.
    assert wait < within + scaled(1) - 1

    service.restart()
    assert (counts(service, hers)["running"], counts(service, hers)["suspended"]) == (6, 6)
    assert (counts(service, his)["running"], counts(service, his)["waiting"]) == (6, 2)
    frozen = [task["attempts"][0] for task in service.job(hers)["tasks"]
              if task["state"] == "suspended"]
    for attempt in frozen:
        assert not attempt["borrowed"] and "a teammate is below their part" in attempt["message"]
        assert guest != "v2" or "frozen 1" in Path(attempt["cgroup"], "cgroup.events").read_text()
    users = {each["name"]: each for each in service.call("GetQueue", path="default")["users"]}
    assert users[alice.name]["recent"]["cpus"] > users[bob.name]["recent"]["cpus"]

    gate.close()
    service.cli("wait", hers, his, timeout=60)
    tasks = service.job(hers)["tasks"] + service.job(his)["tasks"]
    assert [[each["exit_code"] for each in task["attempts"]] for task in tasks] == [[0]] * 48
    outputs = [Path(task["output"]).read_text() for task in tasks]
    assert all(text.startswith("begun\nended\n") for text in outputs)
    assert sum("to give a teammate their part" in text for text in outputs) >= 6
    assert not re.search("borrowed capacity|killing", service.log())


def test_a_guaranteed_task_is_paged_out_for_a_teammates_memory(add_swap, service, alice, bob):
    """The service protects the memory of guaranteed tasks, which must not hinder that."""
    service.reload("[node]\ncpus = 4\nmemory = 256M\n[defaults]\nreclaim-within = 0\n")
    hers = [service.submit("--mem", "128M", *until_told(30), user=alice) for _ in range(2)]
    for job in hers:
        wait_holding(service, job)
        protection = Path(service.wait_running(job)["cgroup"], "memory.low")
        wait_until(lambda: int(protection.read_text()) == 128 * MIB, "its memory to be protected")
    his = service.submit("--mem", "128M", *FOREVER, user=bob)
    assert "frees no memory unless there is swap for it" in why(service, his)
    service.cli("cancel", his)

    add_swap("200M")
    assert service.enforcement("page-out") == "kernel"
    his = service.submit("--mem", "128M", *FOREVER, user=bob)
    service.wait_running(his)
    paged, = (job for job in hers if service.job(job)["state"] == "suspended")
    attempt = service.wait_running(paged)
    assert not attempt["borrowed"] and "Its memory is in swap" in why(service, paged)
    assert int(Path(attempt["cgroup"], "memory.swap.current").read_text()) > 30 * MIB
    service.restart()
    service.cli("cancel", "--now", his)
    (service.work / "go").touch()
    assert sum(assert_unharmed(service, job)["suspensions"] for job in hers) == 1


def test_a_gpu_is_taken_from_a_teammate_only_with_kill_to_share(start_agent, alice, bob):
    config = ("[node]\ncpus = 4\nmemory = 4G\noutside-use = no\nresource.card = 2\n"
              "[defaults]\nreclaim-within = 0\ngrace = 0\n")
    agent = start_agent(config)
    hers = [agent.submit("--resource", "card=1", *FOREVER, user=alice) for _ in range(2)]
    for job in hers:
        agent.wait_running(job)
    his = agent.submit("--resource", "card=1", *FOREVER, user=bob)
    assert "An admin can set kill-to-share for queue default" in why(agent, his)
    assert [reasons_of(agent, job) for job in hers] == [[None], [None]]

    agent.reload(config + "kill-to-share = yes\n")
    agent.wait_running(his)
    lost, = (attempt for job in hers for attempt in agent.task(job)["attempts"] if attempt["ended"])
    assert lost["reason"] == "reclaimed"
    assert lost["message"].startswith("Its queue has kill-to-share set, and a teammate is below")


def test_a_frozen_task_that_goes_on_beyond_the_guarantee_is_borrowed(start_agent, alice, bob):
    agent = start_agent("[node]\ncpus = 4\nmemory = 4G\noutside-use = no\n"
                        "[defaults]\nreclaim-within = 0\n[queue default]\n[queue other]\n")
    other = agent.submit("-q", "other", "-c", 2, *FOREVER)
    agent.wait_running(other)
    hers = agent.submit("--array", "1-2", *FOREVER, user=alice)
    wait_until(lambda: counts(agent, hers)["running"] == 2, "alice to fill the guarantee")
    agent.wait_running(agent.submit(*FOREVER, user=bob))
    assert (counts(agent, hers)["suspended"], agent.job(hers)["borrowed_tasks"]) == (1, 0)

    agent.cli("cancel", "--now", other)
    wait_until(lambda: counts(agent, hers)["running"] == 2, "her task to go on")
    assert agent.job(hers)["borrowed_tasks"] == 1
    agent.restart()
    assert agent.call("GetQueue", path="default")["queue"]["borrowed"]["cpus"] == 1
