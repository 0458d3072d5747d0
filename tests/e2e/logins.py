"""Logging in to the guest with ssh, and out again."""

import contextlib
import glob
import json
import os
import select
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Callable, Iterator, Optional

from harness import Service, User, systemctl, wait_until
from harness.waiting import DEFAULT_TIMEOUT, scaled
from tasks import wait_for_lines

# Makes one of each thing that a logout can remove, and later says which of them are gone.
TASK = """
import ctypes, json, os
libc = ctypes.CDLL(None)
KEY, CREATE = os.getpid(), 0o1600
files = [f"/dev/shm/data{KEY}", f"/dev/shm/sem.lock{KEY}", f"/dev/mqueue/queue{KEY}",
         os.environ["XDG_RUNTIME_DIR"] + "/state"]
objects = {"shm": lambda flags: libc.shmget(KEY, 4096, flags),
           "sem": lambda flags: libc.semget(KEY, 1, flags),
           "msg": lambda flags: libc.msgget(KEY, flags)}
for path in files:
    open(path, "w").close()
assert all(get(CREATE) >= 0 for get in objects.values())
print(json.dumps(dict(os.environ)), flush=True)
open("logged-out").read()
print(json.dumps([path for path in files if not os.path.exists(path)] +
                 [name for name, get in objects.items() if get(0) < 0]))
"""


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          text=True, check=True, timeout=scaled(DEFAULT_TIMEOUT)).stdout


def read_line(process: subprocess.Popen, what: str) -> str:
    """A byte at a time, so that the next line is not left in a buffer where select() misses it."""
    assert process.stdout
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], scaled(DEFAULT_TIMEOUT))[0], \
            f"Waited in vain for a line from {what}"
        byte = os.read(process.stdout.fileno(), 1)
        assert byte, f"No line came from {what}"
        line += byte
    return line.decode().strip()


def ask_logind(name: str) -> str:
    return output_of("busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1",
                     "org.freedesktop.login1.Manager", name).split()[1]


def list_users() -> str:
    """Not by `loginctl list-users`, which fails if a user goes while it runs."""
    return output_of("busctl", "call", "org.freedesktop.login1", "/org/freedesktop/login1",
                     "org.freedesktop.login1.Manager", "ListUsers")


def properties_left() -> list[Path]:
    """The drop-ins of runtime properties, and the agent's records of them. Path.glob() would fail
    if a directory went meanwhile."""
    patterns = "systemd/system.control/*/*", "systemd/transient/*/50-*", "capsched/properties/*"
    return [Path(name) for pattern in patterns for name in glob.glob(f"/run/{pattern}")]


def reload_logind() -> None:
    systemctl("kill", "--signal=HUP", "systemd-logind.service")


def tell_logind(removes_ipc: bool) -> None:
    reload_logind()
    wait_until(lambda: ask_logind("RemoveIPC") == str(removes_ipc).lower(), "logind to reload")


@contextlib.contextmanager
def logged_in(user: User, directory: Path, command: str) -> Iterator[None]:
    """Runs the command over ssh, with an agent forwarded. Afterwards logind has cleared up."""
    key, home = directory / "key", Path(f"/home/{user.name}/.ssh")
    runtime = Path(f"/run/user/{user.uid}")
    output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    home.mkdir()
    shutil.copy(f"{key}.pub", home / "authorized_keys")
    systemctl("start", "ssh.service")
    try:
        with subprocess.Popen(
                ["ssh-agent", "ssh", "-A", "-q", "-i", key, "-o", "StrictHostKeyChecking=no",
                 "-o", "UserKnownHostsFile=/dev/null", "-o", "KexAlgorithms=curve25519-sha256",
                 f"{user.name}@127.0.0.1",
                 f'test -S "$SSH_AUTH_SOCK" -a "$XDG_RUNTIME_DIR" = {runtime} && {command} && cat'],
                stdin=subprocess.PIPE) as ssh:
            yield
        assert ssh.returncode == 0
    finally:
        systemctl("stop", "ssh.service")
        shutil.rmtree(home)
    # This spares the test the ten seconds for which logind waits for another login.
    subprocess.run(["loginctl", "terminate-user", user.name])
    wait_until(lambda: user.name not in list_users() and not systemctl(
        "list-units", "--no-legend", "--state=active,deactivating",
        f"user-runtime-dir@{user.uid}.service").stdout, "logind to clear up")


def lost_at_logout(service: Service, user: User, upgrade: Optional[Callable[[], object]] = None
                   ) -> tuple[list[str], dict[str, str]]:
    """What a task lost, and its environment. With `upgrade`, the task has the login's runtime
    directory, as under an earlier release, and that is called while it runs."""
    (service.work / "task.py").write_text(TASK)
    os.mkfifo(service.work / "logged-out")
    wrapper = 'env XDG_RUNTIME_DIR="$XDG_RUNTIME_DIR"' if upgrade else ""
    with logged_in(user, service.directory,
                   f"cd {service.work} && capsched submit -o out {wrapper} python3 -IS task.py"):
        wait_for_lines(service.work / "out")
        if upgrade:
            upgrade()
    (service.work / "logged-out").write_text("")
    environment, lost = map(json.loads, wait_for_lines(service.work / "out", 2))
    return lost, environment


# Takes memory, says its PID, and then spins or sleeps.
HOLDER = """
import os, signal, sys
held = b"x" * (int(sys.argv[1]) << 20)
print(os.getpid(), flush=True)
while sys.argv[2] == "spin":
    pass
signal.pause()
"""


def holder_command(mebibytes: int = 0, spins: bool = False) -> list[str]:
    return ["python3", "-ISc", HOLDER, str(mebibytes), "spin" if spins else "sleep"]


class Logins(contextlib.ExitStack):
    """Shells over ssh, one for each user. Closing this ends all that those users run."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._key = directory / "logins-key"
        self._shells: dict[str, subprocess.Popen] = {}
        output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._key)
        systemctl("start", "ssh.service")
        self.callback(systemctl, "stop", "ssh.service")
        # Otherwise logind waits ten seconds for another login before it clears up.
        drop_in = Path("/run/systemd/logind.conf.d/logins.conf")
        drop_in.parent.mkdir(exist_ok=True)
        drop_in.write_text("[Login]\nUserStopDelaySec=0\n")
        reload_logind()
        self.callback(reload_logind)
        self.callback(drop_in.unlink)

    def _log_in(self, user: User, terminal: bool = False) -> subprocess.Popen:
        home = Path(f"~{user.name}/.ssh").expanduser()
        home.mkdir(exist_ok=True)
        self.callback(shutil.rmtree, home, ignore_errors=True)
        shutil.copy(f"{self._key}.pub", home / "authorized_keys")
        self.callback(self.log_out, user)
        return subprocess.Popen(
            ["ssh", "-q", "-i", self._key, "-o", "StrictHostKeyChecking=no",
             "-o", "UserKnownHostsFile=/dev/null", "-o", "KexAlgorithms=curve25519-sha256",
             f"{user.name}@127.0.0.1", "-tt" if terminal else "sh"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def open_terminal(self, user: User) -> subprocess.Popen:
        """In place of run(): an interactive shell, whose input and output are the caller's."""
        self._shells[user.name] = self._log_in(user, terminal=True)
        return self._shells[user.name]

    def run(self, user: User, command: str) -> str:
        """The command must print one line, which is returned."""
        if user.name not in self._shells:
            self._shells[user.name] = self._log_in(user)
        shell = self._shells[user.name]
        assert shell.stdin
        shell.stdin.write(command + "\n")
        return read_line(shell, command)

    def hold(self, user: User, mebibytes: int = 0, spins: bool = False) -> int:
        """Starts a process, and returns its PID once it has the memory."""
        return int(self.run(user, shlex.join(holder_command(mebibytes, spins)) + " &"))

    def log_out(self, user: User) -> None:
        if not (shell := self._shells.pop(user.name, None)):
            return
        systemctl("kill", "--signal=KILL", f"user-{user.uid}.slice", check=False)
        subprocess.run(["loginctl", "terminate-user", user.name], capture_output=True,
                       timeout=scaled(DEFAULT_TIMEOUT))
        shell.kill()
        shell.communicate(timeout=scaled(DEFAULT_TIMEOUT))
        wait_until(lambda: user.name not in list_users(), "logind to clear up")
        systemctl("reset-failed")
