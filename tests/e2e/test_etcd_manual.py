"""The commands of docs/etcd.md, as they are written."""

import re
import subprocess
from pathlib import Path

from harness import systemctl, wait_until
from harness.certificates import Identity
from harness.etcd import find_program
from harness.machine import SYSTEM_PATH
from tasks import until_exists

MANUAL = (Path(__file__).resolve().parents[2] / "docs/etcd.md").read_text()
CERTIFICATES, LONE, THREE, MEMBER, NODE = re.findall(r"```sh\n(.*?)```", MANUAL, re.S)


def shell(script, directory):
    result = subprocess.run(["sh", "-ec", script], cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_three_members_form_one_etcd(start_network, connect, afterwards, tmp_path):
    """Without the package: each member has its own root, and is started as the unit would."""
    program = find_program()
    network = start_network()
    shell(CERTIFICATES, tmp_path)
    for i in "123":
        root = tmp_path / f"root{i}"
        (root / "etc/default").mkdir(parents=True)
        script = THREE.replace("name=etcd1 address=192.0.2.1", f"name=etcd{i} address=192.0.2.{i}")
        script += re.sub(r"/(etc|var)/", rf"{root}\g<0>", MEMBER).replace("-g etcd", "")
        shell(script.partition("systemctl")[0], tmp_path)
        env = dict(line.split("=", 1) for line in (root / "etc/default/etcd").read_text().split())
        member = afterwards.enter_context(subprocess.Popen(
            [*network.add_host().enter, program], stderr=subprocess.DEVNULL,
            env={"PATH": SYSTEM_PATH, "ETCD_UNSUPPORTED_ARCH": "arm64", **env}))
        afterwards.callback(member.kill)

    identity = Identity(tmp_path / "ca.crt", tmp_path / "node1.crt", tmp_path / "node1.key")
    host = network.add_host()
    for count, url in enumerate(re.search(r"^etcd = (.*)", NODE, re.M)[1].split(", "), 1):
        client = connect([url], identity, host)
        wait_until(lambda: client.commit(("put", str(count), ""))["succeeded"], f"{url} to serve")
        assert len(client.commit(*(("get", key) for key in "123"))["pairs"]) == count


def test_a_lone_member_and_a_node(service, afterwards, tmp_path):
    shell("ip address add 192.0.2.1/32 dev lo", tmp_path)
    afterwards.callback(shell, """
        systemctl stop capsched etcd
        rm -rf /etc/capsched.conf.d/cluster.conf /etc/capsched /etc/etcd /var/lib/etcd/capsched
        ip address delete 192.0.2.1/32 dev lo""", tmp_path)
    systemctl("start", "etcd")
    shell(CERTIFICATES, tmp_path)
    shell(LONE + MEMBER, tmp_path)
    systemctl("start", "etcd")  # waits for the restart
    job = service.submit("sh", "-c", until_exists("go"))
    pid = service.wait_running(job)["pid"]
    shell(re.sub(r"(, https:\S+:2379)+", "", NODE), tmp_path)
    wait_until(lambda: service.cli("nodes", check=False).returncode == 0, "the node to join")
    assert service.cli("check").stderr == ""
    assert service.wait_running(job)["pid"] == pid
    (service.work / "go").touch()
    service.wait_ended(job)
    service.cli("backup", tmp_path / "backup.db")
    assert service.cli("run", "echo", "through etcd").stdout == "through etcd\n"
    assert service.json("history")[0]["state"] == "succeeded"
    service.wait_logged("leads the cluster")
