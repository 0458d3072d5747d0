"""One-node Slurm in the guest."""

import subprocess
import sys
from pathlib import Path

from harness import systemctl, wait_until
from site_plan import Site

SETTINGS = """\
ClusterName={cluster}
SlurmctldHost=guest
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MessageTimeout=60
MinJobAge=3600
MaxArraySize=100001
MaxJobCount=200000
FirstJobId={first_id}
DefMemPerNode=256
GresTypes=gpu
"""
ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoreFlags=job_comment
JobAcctGatherType=jobacct_gather/linux
"""
DATABASE = """\
DbdHost=guest
SlurmUser=slurm
StorageType=accounting_storage/mysql
StorageUser=slurm
StoragePass=slurm
PidFile=/run/slurmdbd.pid
"""
CLUSTER = "capsched"


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(text: str, *command: str) -> None:
    try:
        wait_until(lambda: text in output(*command), f"{command[0]} to say {text}", 120)
    except AssertionError:
        print(output("journalctl", "--lines=40", "--unit=slurm*"), file=sys.stderr)
        raise


def start_accounting(user: str) -> None:
    subprocess.run(["systemctl", "start", "mariadb.service"], check=True)
    subprocess.run(["mariadb", "--execute=grant all on slurm_acct_db.* to slurm@localhost "
                    "identified by 'slurm'"], check=True)
    settings = Path("/etc/slurm/slurmdbd.conf")
    settings.write_text(DATABASE)
    settings.chmod(0o600)
    subprocess.run(["chown", "slurm:", settings], check=True)
    systemctl("restart", "slurmdbd.service")
    wait_for("root", "sacctmgr", "--noheader", "list", "account")
    for words in (["cluster", CLUSTER], ["account", "main"], ["user", user, "account=main"]):
        subprocess.run(["sacctmgr", "--immediate", "add", *words], check=True,
                       stdout=subprocess.DEVNULL)


def start(site: Site, user: str, accounting: bool) -> None:
    # Slurm resolves no name while 127.0.0.1 is the machine's only address.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
    systemctl("start", "munge.service")
    node = f"NodeName=guest CPUs={site.cpus} RealMemory={site.memory_mib}"
    if site.gpus:
        node += f" Gres=gpu:{site.gpus}"
        Path("/etc/slurm/gres.conf").write_text(f"Name=gpu File=/dev/tty[1-{site.gpus}]\n")
    Path("/etc/slurm/slurm.conf").write_text(
        SETTINGS.format(cluster=CLUSTER, first_id=site.first_id) + accounting * ACCOUNTING +
        f"{node}\nPartitionName=main Nodes=guest Default=YES\n"
        "PartitionName=short Nodes=guest MaxTime=60\n")
    Path("/etc/slurm/cgroup.conf").write_text("ConstrainRAMSpace=yes\n")
    if accounting:
        start_accounting(user)
    systemctl("reset-failed")
    systemctl("restart", "slurmctld.service", "slurmd.service")
    wait_for("idle", "sinfo", "--noheader", "--format=%t")


def stop() -> None:
    systemctl("stop", "slurmd.service", "slurmctld.service")
