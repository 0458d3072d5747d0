"""reclaim-outside, seen from a terminal over ssh."""

import os
import shlex

import pytest

from harness import is_alive, systemctl, wait_until
from logins import Logins, holder_command

CONFIG = """
[queue ours]
capacity = 95%
default-for = alice
reclaim-within = 15s
[queue theirs]
capacity = 5%
default-for = bob
reclaim-outside = yes
grace = 4s
[node]
reserved-memory = 128M
"""


class Terminal:
    def __init__(self, ssh):
        self.ssh, self.text = ssh, ""
        os.set_blocking(ssh.stdout.fileno(), False)

    def type(self, line):
        self.ssh.stdin.write(line + "\n")

    def wait_for(self, words):
        """Returns the rest of that line, and forgets what came before."""
        def rest():
            self.text += (self.ssh.stdout.buffer.read() or b"").decode()
            return "\n" in self.text.partition(words)[2]

        wait_until(rest, f"{words!r} on the terminal")
        line, _, self.text = self.text.partition(words)[2].partition("\n")
        return line.strip()


@pytest.mark.parametrize("clustered", [False, True], ids=["alone", "cluster"])
def test_a_login_is_warned_and_loses_only_what_it_must(guest, start_etcd, service, alice, bob,
                                                       afterwards, clustered):
    if guest != "v2":
        pytest.skip("needs cgroup v2")
    cluster = f"[cluster]\netcd = {start_etcd().endpoints[0]}\nallow-plain-http = yes\n" \
        if clustered else ""
    service.config_file.write_text(CONFIG + cluster)
    service.restart()
    afterwards.callback(systemctl, "stop", "capsched.service")  # while it still has its etcd
    nodes = wait_until(lambda: service.cli("nodes", check=False).returncode == 0
                       and service.json("nodes"), "the node to be listed")
    mebibytes = nodes[0]["capacity"]["memory"] >> 20

    terminal = Terminal(afterwards.enter_context(Logins(service.directory)).open_terminal(bob))
    (service.work / "hold").write_text('trap "" TERM; exec ' + shlex.join(holder_command()[:-2])
                                       + ' "$1" sleep')

    def hold(size):
        terminal.type(f"sh {service.work}/hold {size} | sed -u 's/^/PI''D /' &")
        return int(terminal.wait_for("PID "))

    small, large = hold(10), hold(mebibytes // 5)
    wait_until(lambda: any(queue["outside"]["memory"] > mebibytes // 5 << 20
                           for queue in service.json("queues")), "the memory to be counted")
    request = ("--mem", f"{mebibytes * 86 // 100}M", "true")

    if not clustered:
        job = service.submit(*request, user=alice)
        terminal.wait_for("capsched: bob must free")
        service.cli("cancel", job)
        terminal.wait_for("is called off")
        assert is_alive(large)

    job = service.submit(*request, user=alice)
    warning = terminal.wait_for("capsched: bob must free")
    assert f"job {job} needs it" in warning and "queue ours" in warning
    terminal.wait_for(f"Ending process {large} (python3)")
    service.wait_state(job, "succeeded")
    assert not is_alive(large) and is_alive(small)
    terminal.type("echo still' 'here")
    terminal.wait_for("still here")
    assert not service.journal("CAPSCHED_EVENT=deadline-missed")
    [ended] = service.journal("CAPSCHED_EVENT=outside-ended")
    assert (ended["CAPSCHED_USER"], ended["CAPSCHED_JOB"]) == ("bob", str(job))
