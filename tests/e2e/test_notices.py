"""--notify, the failures metric and the alert rules. The only sendmail here writes to files."""

import email
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from clusters import leader_of
from harness import is_alive, wait_until
from tasks import shell, until_exists, wait_for_lines

HERE = Path(__file__).parent
ALERTS = HERE.parents[1] / "docs/alerts.yml"
NODE = "[node]\ncpus = 2\nmemory = 4G\n"


class Mailbox:
    """`before` is shell code that runs ahead of each delivery."""

    def __init__(self, directory, before=":"):
        self.directory = directory
        self.program = directory / "sendmail"
        self.program.write_text(
            f'#!/bin/sh\ncd {directory}\n{before}\ncat > $$.mail\necho "$$ $*" >> delivered\n')
        self.program.chmod(0o755)
        self.config = f"{NODE}sendmail = {self.program}\n"

    def wait(self, count):
        lines = wait_for_lines(self.directory / "delivered", count)
        self.arguments = [line.split()[1:] for line in lines]
        return [email.message_from_bytes((self.directory / f"{line.split()[0]}.mail").read_bytes())
                for line in lines]

    def subjects(self, agent, count):
        """Of all mail before that of one more job."""
        self.wait(count)
        last = agent.submit("--notify", "end", "true")
        *earlier, final = (mail["Subject"] for mail in self.wait(count + 1))
        assert final == f"[capsched] Job {last} (true) succeeded"
        return [subject.removeprefix("[capsched] ") for subject in earlier]


def test_an_array_that_fails_is_one_message(start_agent, tmp_path):
    box = Mailbox(tmp_path)
    agent = start_agent(box.config)
    job = agent.submit("--notify", "end,fail", "-a", "1-4", "-o", "out.%i", *shell(
        'seq 100; printf "1%%\\r99%%\\n"; echo "task $CAPSCHED_TASK_INDEX";'
        ' [ $CAPSCHED_TASK_INDEX != 3 ]'))
    assert box.subjects(agent, 1) == [f"Job {job} (sh) failed"]
    body = box.wait(1)[0].get_payload()
    assert "4: 3 succeeded, 1 failed" in body and "exited (status 1)" in body and "CPU time" in body
    assert body.endswith("    100\n    99%\n    task 3\n") and "    82\n" not in body
    assert box.arguments[0] == ["-oi", "--", agent.job(job)["user"]]
    metrics = agent.call("GetMetrics")["text"]
    assert 'failed_attempts_total{queue="default",reason="exited"} 1\n' in metrics
    for name in re.findall(r"capsched_\w+", ALERTS.read_text()):
        assert f"# TYPE {name} " in metrics


@pytest.mark.parametrize("events", ["end", "fail"])
def test_each_hold_of_an_array_is_told_with_the_way_on(start_agent, tmp_path, events):
    box = Mailbox(tmp_path)
    agent = start_agent(box.config)
    job = agent.submit("--notify", events, "-a", "1-101%1", "false")
    assert f"capsched release {job}" in box.wait(1)[0].get_payload()
    agent.cli("release", job)
    assert box.subjects(agent, 2) == \
        [f"Job {job} (false) is held, because its tasks keep failing"] * 2


def test_text_adds_no_header_and_a_fifo_is_not_read(start_agent, tmp_path):
    box = Mailbox(tmp_path)
    agent = start_agent(box.config)
    agent.submit("--notify", "end", "--notify-to", "ada@lab.invalid", "-J", "a\nBcc: b\r\n\nc",
                 "printf", r".\nBcc: c\n\033[2J")
    mail, = box.wait(1)
    assert (mail["To"], mail["Bcc"]) == ("ada@lab.invalid", None)
    assert box.arguments == [["-oi", "--", "ada@lab.invalid"]]
    assert mail.get_payload().endswith("    .\n    Bcc: c\n    \\x1b[2J\n")
    agent.submit("--notify", "end", "-o", "out", *shell("rm out; mkfifo out"))
    assert box.wait(2)[1].get_payload().endswith("It is not a regular file.\n")
    for address in ("-oQ/tmp", "a,b", "a b", "|tee", "/tmp/x", "a@b\nBcc: c", "a@"):
        refused = agent.cli("submit", "--notify=end", f"--notify-to={address}", "true", check=False)
        assert "one plain mail address" in refused.stderr
    assert "takes end, fail" in agent.cli("submit", "--notify=end,", "true", check=False).stderr
    agent.reload(f"{NODE}sendmail = {tmp_path}/missing\n")
    assert "No notice can be sent" in agent.cli("submit", "--notify=end", "true").stderr


def test_a_restart_neither_loses_nor_doubles(start_agent, tmp_path):
    box = Mailbox(tmp_path, f"echo >> begun; {until_exists('go')}")
    agent = start_agent(box.config)
    job = agent.submit("--notify", "start,end", "-a", "1-2%1",
                       *shell(until_exists(tmp_path / "go")))
    wait_for_lines(tmp_path / "begun")
    agent.kill()
    agent.start()
    (tmp_path / "go").touch()
    assert sorted(box.subjects(agent, 2)) == [f"Job {job} (sh) started",
                                              f"Job {job} (sh) succeeded"]


def test_a_failure_that_went_out_before_a_restart_does_not_stand_for_the_end(start_agent, tmp_path):
    box = Mailbox(tmp_path, f"echo >> begun; {until_exists('go')}")
    agent = start_agent(box.config)
    job = agent.submit("--notify", "end,fail", "-a", "1-2",
                       *shell(f"[ $CAPSCHED_TASK_INDEX = 2 ] && {until_exists(tmp_path / 'end')}"))
    pid = agent.wait_running(job, 2)["pid"]
    agent.wait_ended(job, 1)
    agent.stop()
    # As if the time for gathering failures had passed.
    with closing(sqlite3.connect(agent.state / "jobs.db")) as database, database:
        assert database.execute("UPDATE settings SET name = ? WHERE name LIKE 'notice/%'",
                                [f"notice/{job}.fail.1"]).rowcount == 1
    agent.start()
    wait_for_lines(tmp_path / "begun")
    agent.kill()
    (tmp_path / "go").touch()
    box.wait(1)
    (tmp_path / "end").touch()
    wait_until(lambda: not is_alive(pid), "the task to end")
    agent.start()
    assert box.subjects(agent, 2) == [f"Job {job} (sh) has failed tasks", f"Job {job} (sh) failed"]


def test_a_retry_in_an_array_that_still_runs_is_told_of_again(start_agent, tmp_path):
    box = Mailbox(tmp_path)
    agent = start_agent(box.config)
    job = agent.submit("--notify", "start", "-a", "1-2",
                       *shell("[ $CAPSCHED_TASK_INDEX = 2 ] && exec sleep 1000"))
    agent.wait_running(job, 2)
    agent.wait_ended(job, 1)
    agent.cli("retry", job)
    assert box.subjects(agent, 2) == 2 * [f"Job {job} (sh) started"]


def test_a_reclaim_goes_to_the_admins_command(start_agent, tmp_path):
    box = Mailbox(tmp_path, 'echo "$CAPSCHED_EVENT $CAPSCHED_JOB_NAME" >> facts')
    agent = start_agent(f"{NODE}notify-command = {box.program}\n"
                        "[defaults]\nreclaim-within = 1s\ngrace = 0.5s\n"
                        "[queue a]\ncapacity = 100%\n[queue b]\n")
    job = agent.submit("-q", "b", "--notify", "reclaim", "-J", "$(id)", "--on-reclaim", "requeue",
                       "-a", "1-2", "sleep", "1000")
    agent.wait_running(job, 2)
    agent.wait_ended(agent.submit("-q", "a", "-c", "2", "true"))
    mail, = box.wait(1)
    assert mail["Subject"].endswith("had a task reclaimed") and "reclaimed (" in mail.get_payload()
    assert (tmp_path / "facts").read_text() == "reclaim $(id)\n"


def test_the_next_leader_sends_what_the_last_could_not(start_cluster, tmp_path):
    box = Mailbox(tmp_path, "[ -e go ] || { echo no relay; exit 75; }")
    cluster = start_cluster(box.config, nodes=2)
    leader = leader_of(cluster)
    other, = (node for node in cluster.nodes if node is not leader)
    job = int(other.slurm("sbatch", "--parsable", "--mail-type=END,FAIL", "-J", "x",
                          "--mail-user=ada@lab.invalid", "--wrap", "echo last words").stdout)
    wait_until(lambda: "sendmail exited 75: no relay" in leader.log(), "the failure to be logged")
    assert "capsched_notices_failing 1\n" in other.call("GetMetrics")["text"]
    leader.stop()
    (tmp_path / "go").touch()
    assert box.subjects(other, 1) == [f"Job {job} (x) succeeded"]
    assert box.wait(1)[0].get_payload().endswith("    last words\n")
    assert box.arguments[0][-1] == "ada@lab.invalid"


def test_one_users_stalled_mail_leaves_room_for_that_of_others(start_agent, tmp_path):
    box = Mailbox(tmp_path, "echo >> begun; until [ -e go ]; do sleep 0.02; done")
    agent = start_agent(box.config)
    agent.cli("wait", *(agent.submit("--notify", "end", "true") for _ in range(4)))
    wait_for_lines(tmp_path / "begun", 2)
    agent.cli("wait", agent.submit("true"))
    assert (tmp_path / "begun").read_text() == "\n\n"
    (tmp_path / "go").touch()
    assert len(box.wait(4)) == 4


def test_under_the_installed_service(service, alice, bob):
    """Like Postfix's, this sendmail reaches its spool only through a setgid program."""
    spool = service.directory / "spool"
    spool.mkdir()
    os.chown(spool, 0, bob.gid)
    spool.chmod(0o770)
    drop = Path(shutil.copy("/usr/bin/tee", service.directory / "drop"))
    os.chown(drop, 0, bob.gid)
    drop.chmod(0o2755)
    sendmail, prolog = Path("/usr/local/sbin/test-sendmail"), Path("/usr/local/sbin/test-prolog")
    sendmail.write_text(f"#!/bin/sh\n(cat; id -un) | {drop} -a {spool}/mail\n")
    prolog.write_text(f'#!/bin/sh\ninstall -d -o "$CAPSCHED_USER" {service.directory}/scratch\n')
    secret = service.directory / "secret"
    secret.write_text("for root alone\n")
    secret.chmod(0o600)
    try:
        for program in (sendmail, prolog):
            program.chmod(0o755)
        service.reload(f"[node]\nsendmail = {sendmail}\nprolog = {prolog}\n")
        output = service.directory / "scratch/out"
        service.submit("--notify", "end", "-o", "/dev/null", "true", user=alice)
        wait_until(lambda: (spool / "mail").exists(), "the first mail")
        service.submit("--notify", "end", "-o", output, "ln", "-sf", secret, output, user=alice)
        wait_until(lambda: (spool / "mail").read_text().endswith("Permission denied.\nalice\n"),
                   "a mail without the secret")
    finally:
        sendmail.unlink()
        prolog.unlink()
    for path in (ALERTS, HERE / "alerts-test.yml"):
        shutil.copy(path, spool)
    subprocess.run(["promtool", "check", "rules", "alerts.yml"], cwd=spool, check=True)
    subprocess.run(["promtool", "test", "rules", "alerts-test.yml"], cwd=spool, check=True)
