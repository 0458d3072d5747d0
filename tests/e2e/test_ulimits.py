"""A task has its submitter's limits on stack, open files, locked memory and core files."""

import resource
from resource import RLIM_INFINITY, RLIMIT_CORE, RLIMIT_MEMLOCK, RLIMIT_NOFILE, RLIMIT_STACK

from tasks import MIB, python, run_to_end

KINDS = (RLIMIT_STACK, RLIMIT_NOFILE, RLIMIT_MEMLOCK, RLIMIT_CORE)
PRINT_LIMITS = python(f"import resource; print([resource.getrlimit(kind) for kind in {KINDS}])")
UNUSUAL = [(RLIM_INFINITY, RLIM_INFINITY), (3000, 4000), (32768, 65536), (4096, 8192)]


def limits_of_task(client, submitters, env=(), **options):
    def set_limits():
        for kind, limit in zip(KINDS, submitters):
            resource.setrlimit(kind, limit)

    # ASan would lower the command's own limit on core files.
    env = dict(env, ASAN_OPTIONS=client.environment()["ASAN_OPTIONS"] + ":disable_coredump=0")
    return run_to_end(client, *PRINT_LIMITS, preexec_fn=set_limits, env=env, **options)[1].strip()


def test_a_task_has_its_submitters_limits(agent):
    assert limits_of_task(agent, UNUSUAL) == str(UNUSUAL)


def test_they_reach_the_node_in_a_cluster(start_cluster):
    assert limits_of_task(start_cluster(nodes=1).nodes[0], UNUSUAL) == str(UNUSUAL)


def test_a_client_cannot_claim_limits(agent):
    claim = {"CAPSCHED_KEEPER_ULIMITS": "-1 -1 9 9 -1 -1 -1 -1"}
    assert limits_of_task(agent, UNUSUAL, env=claim) == str(UNUSUAL)


def test_an_admin_can_grant_more_and_never_takes_away(service, bob):
    service.reload("[node]\nulimit-locked-memory = unlimited\nulimit-open-files = 65536\n"
                   "ulimit-stack = 16M\nulimit-core = 1M\n")
    assert limits_of_task(service, UNUSUAL, user=bob) == str([
        UNUSUAL[0], (65536, 65536), (RLIM_INFINITY, RLIM_INFINITY), (MIB, MIB)])


def test_a_submitters_high_limit_on_locked_memory_is_kept(service):
    high = [*UNUSUAL[:2], (512 * MIB, RLIM_INFINITY), UNUSUAL[3]]
    assert limits_of_task(service, high) == str(high)
