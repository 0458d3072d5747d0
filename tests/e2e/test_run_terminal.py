"""`run` is as if its command were typed: job control, /dev/tty and inherited descriptors.

What a command prints is computed, so that the echo of its own text cannot pass for it.
"""

import contextlib
import os
import select
import shutil
import signal
import socket
import subprocess
import termios
from pathlib import Path

import pytest

from harness import wait_until
from harness.machine import Programs, all_pids, is_alive, is_stopped
from tasks import until_exists
from terminal import Shell

PYTHON = "/usr/bin/python3 -IS"
either_way = pytest.mark.parametrize("option", ["", "--pty"])


def is_in_session(pid, session):
    with contextlib.suppress(ProcessLookupError):
        return os.getsid(pid) == session and is_alive(pid)


@pytest.fixture
def shell(agent):
    with Shell(agent) as started:
        yield started
    # A `run` needs the agent to pass the hang-up on.
    wait_until(lambda: not any(is_in_session(pid, started.process.pid) for pid in all_pids()),
               "its jobs to end")


def touch(agent, name):
    (agent.work / name).touch()


def hides_a_line(shell):
    return shell.modes()[3] & (termios.ECHO | termios.ICANON) == termios.ICANON


def check_the_shell_has_the_keyboard(shell):
    for number in range(3):
        shell.enter(f"echo shell-$((100 + {number}))")
        shell.expect_next(f"shell-10{number}\n")


def check_cat_reads_in_the_foreground(agent, shell):
    shell.enter("fg")
    shell.expect_next("fg\n.*run .*\n")
    shell.type("typed\n\x04")
    shell.expect_next("ready>")
    assert (agent.work / "got").read_text() == "typed\n"


def check_a_background_reader_stops(agent, shell, option=""):
    shell.enter(f"run {option} sh -c 'echo $$ >pid; exec cat >got' &")
    shell.expect_next("Stopped")
    wait_until(lambda: is_stopped(int((agent.work / "pid").read_text())), "the task to stop")
    check_the_shell_has_the_keyboard(shell)
    check_cat_reads_in_the_foreground(agent, shell)


@either_way
def test_a_reader_in_the_background_stops_until_it_is_in_the_foreground(agent, shell, option):
    check_a_background_reader_stops(agent, shell, option)
    shell.enter("stty -a")
    shell.expect_next(" icanon .* echo ")


@either_way
def test_a_task_sent_to_the_background_works_on_until_it_reads(agent, shell, option):
    # Not dash, which cannot stop while it waits in vfork() for a child that has stopped.
    shell.enter(f"run {option} bash -c 'echo at-$((1)); {until_exists('go')}; echo at-$((2)); "
                f"{until_exists('read')}; cat >got'")
    shell.expect_next("at-1")
    shell.type("\x1a")
    shell.expect_next("Stopped")
    shell.enter("bg")
    touch(agent, "go")
    shell.expect_next("at-2")
    touch(agent, "read")
    shell.expect_next("Stopped")
    check_the_shell_has_the_keyboard(shell)
    check_cat_reads_in_the_foreground(agent, shell)


@either_way
def test_ctrl_z_is_the_commands_to_handle(agent, shell, option):
    """It refuses once. Then it tidies up and stops itself, as an editor does."""
    (agent.work / "editor.py").write_text(
        "import os, signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])\n"
        "for word in 'drawn', 'refused':\n"
        "    print(word)\n"
        "    signal.sigwait([signal.SIGTSTP])\n"
        "print('tidied')\n"
        "signal.pthread_sigmask(signal.SIG_SETMASK, [])\n"
        "os.kill(0, signal.SIGTSTP)\n"
        "print('redrawn')\n")
    shell.enter(f"run {option} {PYTHON} editor.py")
    for word in "drawn", "refused":
        shell.expect_next(word)
        shell.type("\x1a")
    shell.expect_next("(?s)tidied.*Stopped")
    shell.enter("echo status-$?; fg")
    shell.expect_next("(?s)status-148.*redrawn\nready>")


def test_ctrl_z_gives_the_prompt_back_while_the_job_is_suspended(agent, shell):
    shell.enter("run sh -c 'echo at-$((1)); exec sleep 600'")
    shell.expect_next("at-1")
    agent.cli("suspend", 1)

    def has_stopped():
        shell.type("\x1a")
        return "Stopped" in shell.text()

    wait_until(has_stopped, "run to stop")
    agent.cli("resume", 1)


def test_a_password_stays_unseen_after_ctrl_z_and_fg(shell):
    shell.enter("run sh -c 'stty -echo; echo at-$((1)); read word; echo got-${#word}'")
    shell.expect_next("at-1")
    shell.type("\x1a")
    shell.expect_next("Stopped")
    shell.enter("fg")
    wait_until(lambda: hides_a_line(shell), "the task's modes")
    shell.enter("secret")
    shell.expect_next("got-6")
    assert "secret" not in shell.text()


@either_way
def test_ctrl_c_ends_the_script_around_it(shell, agent, option):
    (agent.work / "loop").write_text(
        f"{agent.programs.capsched} run {option} sh -c 'echo at-$((1)); exec sleep 600'; true")
    shell.enter("bash loop")
    shell.expect_next("at-1")
    shell.type("\x03")
    shell.expect_next("ready>")
    shell.enter("echo status-$?")
    assert shell.expect_next(r"status-(\d+)\n")[1] == "130"


@either_way
def test_a_closed_pipe_ends_it_quietly(shell, option):
    shell.enter(f"run {option} yes | head -0; echo status-${{PIPESTATUS[0]}}")
    assert shell.expect_next(r"status-(\d+)\n")[1] == "141"
    assert "capsched:" not in shell.text()


def test_the_command_leads_the_foreground_group(agent, shell):
    shell.enter("run timeout 600 sh -c 'read word; echo got-$word; exec sleep 600'")
    shell.enter("word")
    shell.expect_next("got-word\n")
    shell.type("\x03")
    assert agent.wait_ended(1)["signal"] == signal.SIGINT
    shell.enter("run bash -c 'kill -TSTP -$$; kill -USR1 -$$' | cat")
    shell.expect_next("Stopped")
    shell.enter("fg")
    assert agent.wait_ended(2)["signal"] == signal.SIGUSR1


def test_a_shell_in_a_task_controls_jobs_of_its_own(shell):
    shell.enter("PS1='in$((1))>' run bash --norc")
    for key, status in ("\x03", 130), ("\x1a", 148):
        shell.expect_next("in1>")
        shell.enter("sh -c 'echo at-$((1)); exec sleep 600'")
        shell.expect_next("at-1")
        shell.type(key)
        shell.expect_next("in1>")
        shell.enter("echo status-$?")
        shell.expect_next(f"status-{status}")
    shell.enter("kill -9 %1 $$")
    shell.expect_next("ready>")


def test_a_stopped_reader_can_be_killed(agent, shell):
    shell.enter("run cat &")
    shell.expect_next("Stopped")
    shell.enter("kill %1")
    assert agent.wait_ended(1)["signal"] == signal.SIGTERM


def test_a_reader_that_no_shell_can_bring_back_finds_the_end_of_its_input(agent, shell):
    shell.enter(f"(run sh -c '{until_exists('go')}; cat; echo at-$((1))' </dev/tty &); echo $((7))")
    shell.expect_next("7\n")
    touch(agent, "go")
    shell.expect_next("at-1")
    check_the_shell_has_the_keyboard(shell)


@pytest.mark.parametrize("ending", ["", "</dev/null >out 2>&1", "&"])
def test_a_password_is_read_from_the_terminal_unseen(agent, shell, ending):
    (agent.work / "ask.py").write_text(
        "import getpass; open('got', 'w').write(getpass.getpass('Word: '))")
    shell.enter(f"run {PYTHON} ask.py {ending}")
    if ending == "&":
        shell.expect_next("Stopped")
        shell.enter("fg")
        wait_until(lambda: hides_a_line(shell), "the task's modes")
    else:
        shell.expect_next("Word: ")
    shell.enter("secrex\x7ft")
    assert agent.wait_ended(1)["exit_code"] == 0
    assert (agent.work / "got").read_text() == "secret"
    shell.enter("stty -a")
    shell.expect_next(" echo ")
    assert "secre" not in shell.text()


@pytest.mark.parametrize("code", [
    "input()",
    "select.select([0], [], []); input()",
    "poller = select.epoll(); poller.register(0, select.EPOLLIN); poller.poll(); input()",
    "\nwhile not select.select([0], [], [], 0.1)[0]: pass\ninput()",
])
def test_a_task_gets_the_line_that_it_waits_for_and_the_shell_the_next(agent, shell, code):
    (agent.work / "ask.py").write_text(f"import select; print('asking', flush=True)\n{code}")
    shell.enter(f"run {PYTHON} ask.py")
    shell.expect_next("asking")
    shell.enter("answer\necho shell-$((1))")
    shell.expect_next("shell-1")
    assert shell.text().count("answer") == 1
    assert agent.job(1)["state"] == "succeeded"


def test_a_task_that_reads_without_waiting_gets_its_line(agent, shell):
    (agent.work / "ask.py").write_text(
        "import os, sys; os.set_blocking(0, False)\n"
        "while not (line := sys.stdin.buffer.read1()): pass\n"
        "print(line.upper())")
    shell.enter(f"run {PYTHON} ask.py")
    shell.enter("answer")
    shell.expect_next("ANSWER")


def test_what_is_typed_ahead_of_a_task_that_never_reads_is_left_for_the_shell(agent, shell):
    # It waits in poll() too, but for something else.
    (agent.work / "work.py").write_text(
        "import subprocess; print('working', flush=True)\n"
        "subprocess.run('for i in $(seq 30); do echo; sleep 0.02; done', shell=True, "
        "capture_output=True)")
    shell.enter(f"run {PYTHON} work.py")
    shell.expect_next("working")
    shell.enter("echo shell-$((1))")
    shell.expect_next("shell-1")


def test_the_keyboard_is_left_to_the_rest_of_a_pipeline(agent, shell):
    shell.enter(f"run sh -c 'echo out; echo err-$((1)) >&2; {until_exists('go')}' | "
                "{ read first; read key </dev/tty; echo $first-$key; touch go; }")
    shell.expect_next("err-1\n")
    shell.enter("key")
    shell.expect_next("out-key\nready>")


def test_single_keys_the_size_and_the_modes_pass_between_the_terminals(agent, shell):
    shell.enter("run sh -c 'stty -icanon; stty size; head -c 1 >got; stty icanon erase x'")
    shell.expect_next("24 500\n")
    shell.type("k")
    shell.expect_next("ready>")
    assert (agent.work / "got").read_text() == "k"
    shell.enter("stty -a")
    shell.expect_next("erase = x")


def test_the_modes_come_back_after_a_task_is_killed(agent, shell):
    shell.enter("run sh -c 'stty raw -echo; kill -9 $$'; echo status-$?; stty -a")
    shell.expect_next("status-137\n")
    shell.expect_next(" icanon .* echo ")


def test_output_reaches_the_terminal_whole(shell):
    shell.enter("run seq 30000")
    assert shell.expect_next(r"(?s)\n(1\n.*)ready>")[1].split("\n")[:-1] == \
        [str(number) for number in range(1, 30001)]


@either_way
def test_the_commands_end_hangs_up_on_none_of_its_processes(agent, shell, option):
    (agent.work / "late.py").write_text(
        "import os, time\n"
        "parent = os.getpid()\n"
        "if os.fork() == 0:\n"
        "    while os.getppid() == parent: pass\n"
        "    began = time.process_time()\n"
        "    while time.process_time() < began + 0.2: pass\n"
        "    print('finished')\n")
    shell.enter(f"run {option} {PYTHON} late.py")
    shell.expect_next("finished\nready>")


@pytest.mark.parametrize("mode", [0o755, 0o700])
def test_another_user_has_the_terminal_too(start_agent, programs, alice, tmp_path, mode):
    own = Programs(programs.capsched, Path(shutil.copy(programs.capschedd, tmp_path)),
                   Path(shutil.copy(programs.keeper, tmp_path)), programs.slurm)
    own.keeper.chmod(mode)
    agent = start_agent(programs=own)
    with Shell(agent) as shell:
        shell.enter(f"setpriv --reuid {alice.uid} --regid {alice.gid} --init-groups "
                    f"{programs.capsched} run sh -c 'read word </dev/tty; echo $word-$(id -u)'")
        shell.enter("word")
        shell.expect_next(f"word-{alice.uid}\nready>")


def test_a_task_under_nohup_outlives_the_terminal(agent):
    with Shell(agent) as shell:
        shell.enter(f"nohup {agent.programs.capsched} run sh -c '{until_exists('go')}' &")
        wait_until(lambda: agent.call("ListJobs")["jobs"], "the job")
        agent.wait_running(1)
    touch(agent, "go")
    assert agent.wait_ended(1)["exit_code"] == 0


def in_bash(client, code):
    return subprocess.run(["bash", "-ec", code.replace("RUN", f"{client.programs.capsched} run")],
                          cwd=client.work, env=client.environment(), stdin=subprocess.DEVNULL,
                          capture_output=True, text=True, check=True).stdout


def check_descriptors(client):
    assert in_bash(client, "RUN cat <(echo x) <(echo y)") == "x\ny\n"
    numbers = [*range(3, 40), 100, 101, 900]
    in_bash(client, f"RUN bash -c 'for n in {' '.join(map(str, numbers))}; do echo $n >&$n; done' "
            + " ".join(f"{number}>fd{number}" for number in numbers))
    assert [int((client.work / f"fd{number}").read_text()) for number in numbers] == numbers


def test_inherited_descriptors_keep_their_numbers(agent):
    check_descriptors(agent)
    assert in_bash(agent, "RUN sh -c 'ls /proc/$$/fd' 7</dev/null").split() == ["0", "1", "2", "7"]
    assert in_bash(agent, "RUN --pty cat <(echo x)").split() == ["x"]


def test_a_pipe_ends_when_the_task_closes_it(agent):
    reader, writer = os.pipe()
    run = agent.popen("run", "bash", "-c", f"exec {writer}>&-; exec sleep 600", pass_fds=[writer])
    os.close(writer)
    with open(reader) as pipe:
        wait_until(lambda: select.select([pipe], [], [], 0)[0], "the pipe to end")
        assert pipe.read() == ""
    assert run.poll() is None


def test_too_many_descriptors_are_refused_plainly(agent):
    fds = [os.open(os.devnull, os.O_RDONLY) for _ in range(252)]
    refused = agent.cli("run", "true", pass_fds=fds, check=False)
    agent.cli("run", "test", "-e", f"/dev/fd/{fds[250]}", pass_fds=fds[:251])
    for fd in fds:
        os.close(fd)
    assert refused.returncode == 125 and "More than 251 descriptors" in refused.stderr


def test_make_shares_its_job_slots_with_a_make_in_a_task(agent):
    (agent.work / "Makefile").write_text(
        f"outer:\n\t+@{agent.programs.capsched} run make -s a b 2>&1\na b:\n\t@true\n")
    assert in_bash(agent, "make -j2") == ""


def test_a_job_that_waits_through_a_restart_has_its_descriptors_and_its_terminal(agent, shell):
    blocker = agent.submit("-c", "4", "sleep", "600")
    shell.enter("run sh -c 'cat $0; read word </dev/tty; echo got-$word' <(echo x-$((1)))")
    wait_until(lambda: len(agent.call("ListJobs")["jobs"]) == 2, "the job")
    agent.kill()
    agent.start()
    agent.cli("cancel", "--now", blocker)
    shell.expect_next("x-1\n")
    shell.enter("word")
    shell.expect_next("got-word\n")


def test_it_is_the_same_in_a_cluster(start_cluster):
    node = start_cluster(nodes=2).node("node2")
    check_descriptors(node)
    with Shell(node) as shell:
        check_a_background_reader_stops(node, shell)


def test_tasks_start_at_a_terminal_at_each_step_of_an_upgrade(start_agent, programs,
                                                              previous_programs, tmp_path):
    installed = Programs.copied(previous_programs.keeper.parent, tmp_path)
    agent = start_agent(programs=installed)
    earlier = agent.submit("sh", "-c", until_exists("go"))  # keeps the keeper
    agent.wait_running(earlier)
    # Until it has executed its command, the task's process looks like a third keeper.
    keepers = wait_until(lambda: len(pids := agent.keeper_pids()) == 2 and pids, "the command")
    for name in "capsched", "capschedd", "keeper":
        getattr(installed, name).unlink()
        shutil.copy(getattr(programs, name), getattr(installed, name))
    with Shell(agent) as shell:
        check_a_background_reader_stops(agent, shell)
        agent.restart()
        check_a_background_reader_stops(agent, shell)
        check_a_background_reader_stops(agent, shell, "--pty")
        os.kill(keepers[0], signal.SIGHUP)
        wait_until(lambda: all(os.readlink(f"/proc/{each}/exe") == str(installed.keeper)
                               for each in keepers), "the keeper to run the new binary")
        shell.enter("run sh -c 'cat $0 >/dev/tty' <(echo x-$((1)))")
        shell.expect_next("x-1\n")
    touch(agent, "go")
    assert agent.wait_ended(earlier)["exit_code"] == 0


def test_a_fourth_descriptor_that_is_no_bundle_fails_only_its_task(agent):
    with agent.connect() as connection, open(os.devnull) as null, socket.socket() as other:
        for fds, reason in (([null.fileno()] * 3 + [other.fileno()], "launch-failed"),
                            ([null.fileno()] * 3, "exited")):
            request = {"command": ["/bin/true"], "directory": "/", "attached": True}
            connection.send("Submit", request, fds=fds)
            assert agent.wait_ended(connection.receive()["parameters"]["id"])["reason"] == reason
