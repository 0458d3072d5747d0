"""GPUs that are in use outside capsched, and close-gpus. tests/nvml/fake.c stands in for NVML."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from gpus import Driver, nvidia, uuid
from harness import is_alive, systemctl, wait_until
from logins import Logins

NODE = "[node]\ncpus = 4\nmemory = 256M\noutside-use = yes\n"
NO_SUCH_PID = 2**22 + 1
GPU_JOB = ("--mem", "32M", "--gpus", 1, "sh", "-c", "echo $CAPSCHED_DEVICES_GPU; exec sleep 600")

without_driver = pytest.mark.skipif(Driver.top.exists(),
                                    reason="needs a machine without NVIDIA's driver")


class Nvml:
    def __init__(self, library, directory):
        directory.mkdir()
        shutil.copy(library, directory)
        self.file = directory / "gpus"
        self.env = {"LD_LIBRARY_PATH": str(directory), "FAKE_NVML": str(self.file)}
        self.compute()

    def compute(self, on_first=(), on_second=()):
        """It lists the GPUs in the order of the bus, which is not that of their files."""
        draft = self.file.with_suffix(".new")
        draft.write_text("".join(f"{uuid(minor)} {minor} {' '.join(map(str, pids))}\n"
                                 for minor, pids in ((1, on_second), (0, on_first))))
        draft.rename(self.file)


@pytest.fixture
def nvml(request, offline):
    library = request.config.getoption("build_dir") / "tests/nvml/libnvidia-ml.so.1"
    if not library.exists():
        pytest.skip(f"needs {library}: make test-programs")
    return Nvml(library, offline.directory / "nvml")


def gpu_of(client, job):
    return wait_until(lambda: client.output(job), f"job {job} to start").strip()


def doctor(client):
    return " ".join(client.cli("doctor", check=False).stdout.split())


@without_driver
@pytest.mark.parametrize("pids", [[os.getpid()], [NO_SUCH_PID] * 50], ids=["known", "unknown"])
def test_a_gpu_that_was_taken_a_moment_ago_is_not_handed_out(start_agent, nvml, pids):
    agent = start_agent(NODE + "resource.gpu = 2\n", env=nvml.env)
    nvml.compute(on_first=pids)
    first, second = agent.submit(*GPU_JOB), agent.submit(*GPU_JOB)
    wait_until(lambda: "outside" in "".join(agent.cli("why", job, check=False).stdout
                                            for job in (first, second)), "a job to wait")
    assert wait_until(lambda: agent.output(first) + agent.output(second)) == "/dev/nvidia1\n"
    nvml.compute()
    assert {gpu_of(agent, first), gpu_of(agent, second)} == {*nvidia(0, 1)}
    assert [len(agent.task(job)["attempts"]) for job in (first, second)] == [1, 1]


@without_driver
def test_a_driver_that_hangs_holds_up_no_task_for_long(start_agent, nvml):
    agent = start_agent(NODE + "resource.gpu = 2\n", env=nvml.env)
    pipe = nvml.file.with_suffix(".pipe")
    os.mkfifo(pipe)
    with open(pipe, "r+b", buffering=0):
        pipe.rename(nvml.file)
        try:
            assert gpu_of(agent, agent.submit(*GPU_JOB)) in nvidia(0, 1)
            agent.wait_logged("NVML cannot be asked: it does not answer")
        finally:
            nvml.compute()


@without_driver
def test_what_may_be_a_tasks_is_not_outside_use(start_agent, nvml):
    agent = start_agent(NODE + "resource.gpu = 1\n", env=nvml.env)
    half = ("--mem", "32M", "--gpus", "0.5", "sleep", "600")
    nvml.compute(on_first=[agent.wait_running(agent.submit(*half))["pid"], NO_SUCH_PID])
    agent.wait_running(agent.submit(*half))


@without_driver
def test_doctor_says_when_nvml_cannot_be_asked(start_agent, nvml):
    agent = start_agent(NODE)
    assert "NVML" not in doctor(agent)
    agent.reload(NODE + "resource.gpu = 1\n")
    wait_until(lambda: "Install the driver's libnvidia-ml.so.1" in doctor(agent), "the advice")
    assert gpu_of(agent, agent.submit(*GPU_JOB)) == "/dev/nvidia0"

    nvml.file.unlink()
    agent = start_agent(NODE + "resource.gpu = 1\n", env=nvml.env)
    wait_until(lambda: "Driver Not Loaded" in doctor(agent), "the library's own reason")


def test_the_service_counts_reclaims_and_closes_gpus(guest, driver, service, nvml, alice, bob,
                                                     afterwards):
    if guest != "v2":
        pytest.skip("needs cgroup v2")
    config = ("[queue ours]\ncapacity = 100%\ndefault-for = alice\nreclaim-within = 12s\n"
              "[queue theirs]\ncapacity = 0%\ndefault-for = bob\nreclaim-outside = yes\n"
              "grace = 2s\n" + NODE)
    # The sandbox has a /tmp of its own, and no library can be loaded from /run.
    nvml = Nvml(nvml.file.with_name("libnvidia-ml.so.1"), Path("/opt/fake-nvml"))
    afterwards.callback(shutil.rmtree, nvml.file.parent)
    variables = [f"{name}={value}" for name, value in nvml.env.items()]
    drop_in = Path("/run/systemd/system/capsched.service.d/nvml.conf")
    drop_in.parent.mkdir(exist_ok=True)
    drop_in.write_text(f"[Service]\nEnvironment={' '.join(variables)}\nRestart=no\n")
    afterwards.callback(systemctl, "daemon-reload")
    afterwards.callback(drop_in.unlink)
    systemctl("daemon-reload")
    driver.add(0, 1)
    driver.make_files(0, 1)
    service.config_file.write_text(config)
    service.restart()
    logins = afterwards.enter_context(Logins(service.directory))

    computing, bystander = logins.hold(bob), logins.hold(bob)
    nvml.compute(on_first=[computing])
    wait_until(lambda: any(queue["path"] == "theirs" and queue["outside"].get("gpu") == 1
                           for queue in service.json("queues")), "bob's GPU to be counted")
    assert gpu_of(service, service.submit(*GPU_JOB, user=alice)) == "/dev/nvidia1"
    job = service.submit(*GPU_JOB, user=alice)
    wait_until(lambda: not is_alive(computing), "the process on the GPU to be ended")
    nvml.compute()
    assert gpu_of(service, job) == "/dev/nvidia0"
    assert is_alive(bystander)
    service.wait_logged("bob must leave /dev/nvidia0 within")
    service.cancel_all()

    # With no driver behind the file, to be let through is to get ENXIO.
    def probe(minor):
        return f"LC_ALL=C head -c0 /dev/nvidia{minor} 2>&1"

    def is_closed(minor=0):
        return "not permitted" in logins.run(bob, probe(minor))

    assert not is_closed()
    service.reload(config + "close-gpus = yes\n")
    wait_until(is_closed, "the GPUs to be closed")
    driver.make_files(7)
    assert is_closed(7)
    assert logins.run(bob, "head -c1 /dev/zero | wc -c") == "1"
    assert "No such device" in service.cli("run", "--mem", "32M", "--gpus", 2, "sh", "-c", probe(0),
                                           user=alice, check=False).stdout
    for place in ("--slice=user-0.slice", "--uid=bob"):
        assert "No such device" in subprocess.run(
            ["systemd-run", "--quiet", "--scope", place, "sh", "-c", probe(0)],
            capture_output=True, text=True).stdout
    service.reload(config)
    wait_until(lambda: not is_closed(), "the GPUs to be opened")
    service.reload(config + "close-gpus = yes\n")
    wait_until(is_closed, "the GPUs to be closed again")
    os.kill(service.pid, signal.SIGKILL)
    wait_until(lambda: not is_closed(), "the crash to open the GPUs")
