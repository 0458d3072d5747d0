"""The harness's own checks can fail."""

import os
import subprocess

import pytest

from harness import Client, is_alive, scaled, wait_until, waiting


def test_a_wait_fails_at_its_deadline():
    with pytest.raises(AssertionError, match="in vain for the impossible"):
        wait_until(lambda: False, "the impossible", timeout=0.01)


def test_a_leftover_process_fails_the_test_and_is_ended(programs, monkeypatch):
    monkeypatch.setattr(waiting, "TIME_SCALE", 0.01)
    client = Client(programs)
    with subprocess.Popen(["sleep", "1000"], env=client.environment()) as leftover:
        wait_until(client.processes)
        with pytest.raises(pytest.fail.Exception, match="Process left behind: .* sleep 1000"):
            client.close()
        monkeypatch.undo()
        wait_until(lambda: not is_alive(leftover.pid))


def test_a_sanitizer_report_fails_the_test(programs):
    client = Client(programs)
    with open(client.environment()["ASAN_OPTIONS"].removeprefix("log_path=") + ".1", "w") as report:
        report.write("a leak")
    with pytest.raises(pytest.fail.Exception, match="a leak"):
        client.close()
    assert not client.directory.exists()


def test_a_partition_holds_both_ways_until_it_is_healed(start_network, afterwards):
    network = start_network()
    a, b, c = hosts = [network.add_host() for _ in range(3)]
    for host in hosts:
        listener = afterwards.enter_context(host.socket())
        listener.bind((host.address, 7))
        listener.listen()

    def reaches(source, target, timeout):
        with source.socket() as connection:
            connection.settimeout(timeout)
            return connection.connect_ex((target.address, 7)) == 0

    network.partition(a)
    assert reaches(b, c, scaled(30))
    assert not any(reaches(*pair, 0.2) for pair in [(a, b), (b, a), (a, c)])
    network.heal()
    assert reaches(a, b, scaled(30))


def test_a_cluster_in_ruins_is_cleared_away(start_cluster):
    """The harness fails the test if anything is left."""
    cluster = start_cluster(nodes=1, isolated=True, tls=True)
    node = cluster.nodes[0]
    task = node.wait_running(node.submit("sleep", "1000"))["pid"]
    assert os.readlink(f"/proc/{task}/ns/net") == os.readlink(f"/proc/{node.host.pid}/ns/net")
    cluster.partition(node)
    node.kill()
    cluster.etcd.members[0].kill()
    cluster.etcd.members[1].pause()
