"""A task loses nothing when its owner logs out. These use a real sshd and logind."""

import shutil
from pathlib import Path

from logins import lost_at_logout, tell_logind


def test_a_task_loses_nothing_when_its_owner_logs_out(service, alice):
    lost, environment = lost_at_logout(service, alice)
    assert not Path(f"/run/user/{alice.uid}").exists()
    assert lost == []
    assert [name for name, value in environment.items()
            if name.startswith(("SSH_", "XDG_SESSION_", "DBUS_")) or "/run/user" in value] == []


def test_doctor_says_when_a_logout_would_cost_a_task_its_data(guest, agent, afterwards):
    assert "RemoveIPC" not in agent.cli("doctor").stdout
    override = Path("/run/systemd/logind.conf.d")
    override.mkdir()
    afterwards.callback(tell_logind, removes_ipc=False)
    afterwards.callback(shutil.rmtree, override)
    (override / "99-admin.conf").write_text("[Login]\nRemoveIPC=yes\n")
    tell_logind(removes_ipc=True)
    assert "RemoveIPC=yes" in agent.cli("doctor", check=False).stdout
