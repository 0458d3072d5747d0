"""The keeper freezes a cluster's tasks when the agent no longer can."""

import shlex

from clusters import LOST_AFTER, Pulse, attempts_of, config, nodes_of
from harness import machine, wait_until
from tasks import ON_EACH_BACK_END, shell


@ON_EACH_BACK_END
def test_tasks_freeze_without_an_agent_and_thaw_when_it_is_back(back_end, start_etcd, start_agent):
    etcd = start_etcd()
    agent = start_agent(config(cpus=3, cluster=f"etcd = {etcd.endpoints[0]}\n"
                                               "allow-plain-http = yes"))
    wait_until(lambda: nodes_of(agent), "the agent to lead")
    fenced, suspended, clock = (Pulse(agent.work / name) for name in ("a", "b", "c"))
    # One loop in the task's process group, one in its own, and one that has left its session and
    # lost its parent.
    loop = shlex.join(fenced.command)
    jobs = [agent.submit(*shell(f"timeout 1000 {loop} & setsid --fork {loop}; {loop}")),
            agent.submit(*suspended.command),
            agent.submit("--on-reclaim", "cancel", *clock.command)]
    for job, pulse in zip(jobs, (fenced, suspended, clock)):
        agent.wait_running(job)
        pulse.wait_beating(1)

    def stands_still(pulse):
        before = len(pulse.beats())
        clock.wait_beating(1, 20)
        return len(pulse.beats()) == before

    agent.cli("suspend", jobs[1])
    wait_until(lambda: stands_still(suspended), "the task to be suspended")
    agent.kill()
    machine.kill(agent.keeper_pids()[1])  # its successor must take up the timer
    assert not stands_still(fenced)
    wait_until(lambda: stands_still(fenced), "the keeper to freeze the task", LOST_AFTER + 5)

    agent.start()
    fenced.wait_beating(1)
    wait_until(lambda: sum(map(machine.is_stopped, agent.processes())) <= 2,
               "all but the suspended task's shell and its child to go on")
    assert stands_still(suspended)
    assert all(len(attempts_of(agent, job)) == 1 for job in jobs)
