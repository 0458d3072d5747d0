"""What the node takes for its size, and the limits that follow a task's."""

from pathlib import Path

import pytest

from harness import cgroups, systemctl, wait_until

MIB = 1024 * 1024


def capacity(client):
    amounts = client.json("nodes")[0]["capacity"]
    return amounts["cpus"], amounts["memory"]


@pytest.mark.needs("process-limit")
def test_the_limit_on_processes_grows_with_a_tasks_cpus_unless_it_is_set(start_agent):
    node = "[node]\ncpus = 256\nmemory = 4G\n"
    agent = start_agent(node)

    def limit(cpus):
        job = agent.submit("-c", cpus, "--mem", "64M", "sleep", 600)
        cgroup = Path(agent.wait_running(job)["cgroup"])
        (file,) = [file for path in cgroups.paths_of(agent.wait_running(job)["pid"])
                   for directory in cgroups.directories(path)
                   if path.name == cgroup.name for file in directory.glob("pids.max")]
        return int(file.read_text())

    assert [limit(cpus) for cpus in (0.5, 1, 128)] == [4096, 4096, 128 * 4096]
    agent.reload(node + "[scheduler]\nmax-task-processes = 4096\n")
    assert limit(64) == 4096


def lift_limits(unit):
    """Later tests would take the drop-ins for the agent's."""
    systemctl("set-property", "--runtime", unit, "MemoryMax=infinity", "CPUQuota=")
    for name in "50-MemoryMax.conf", "50-CPUQuota.conf":
        for drop_in in Path("/run/systemd").glob(f"*/{unit}.d/{name}"):
            drop_in.unlink()


def test_limits_around_the_tasks_are_the_capacity_and_the_agents_own_are_not(service, afterwards):
    def set_limits(unit, memory, quota):
        afterwards.callback(lift_limits, unit)
        systemctl("set-property", "--runtime", unit, f"MemoryMax={memory}", f"CPUQuota={quota}")
        service.cli("reload")

    whole = capacity(service)
    set_limits("capsched.service", "512M", "120%")
    assert capacity(service) == whole
    set_limits("capsched.slice", "2G", "150%")
    assert capacity(service) == (1.5, 1792 * MIB)
    set_limits("capsched-tasks.service", "256M", "100%")
    assert capacity(service) == (1, 128 * MIB)
    checked = service.json("check")["node"]["capacity"]
    assert (checked["cpus"], checked["memory"]) == capacity(service)


def test_a_private_agent_takes_the_limits_of_the_cgroup_that_it_was_given(guest, start_agent,
                                                                          afterwards):
    scope = Path(cgroups.DELEGATED).name
    afterwards.callback(lift_limits, scope)
    systemctl("set-property", "--runtime", scope, "MemoryMax=1G", "CPUQuota=150%")
    agent = start_agent("[node]\n")
    assert capacity(agent) == (1.5, 768 * MIB)
    agent.reload("[node]\ncpus = 3\nreserved-memory = 24M\n")
    assert capacity(agent) == (3, 1000 * MIB)
    systemctl("set-property", "--runtime", scope, "MemoryMax=2G")
    wait_until(lambda: capacity(agent) == (3, 2024 * MIB), "the new limit to be noticed")
