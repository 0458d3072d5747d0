"""Finding, naming and guarding GPUs. No real one is used: the guest gets a made-up driver, and
device files with the driver's numbers."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from gpus import NVIDIA_MAJOR, Driver, nvidia, uuid
from harness import wait_until
from probes import report, submit_probe

RENDER_MAJOR = 226
NODE = "[node]\ncpus = 16\nmemory = 4G\n"
UNKNOWN_UUID = "GPU-????????-????-????-????-????????????"
SHARED = ["/dev/nvidiactl", "/dev/nvidia-modeset"]


def count_gpus(client):
    return client.json("nodes")[0]["capacity"].get("gpu", 0)


class Probe:
    """A task that stays, and tells its variables and which of the files it may open."""

    def __init__(self, client, files, *options, **keywords):
        self.client, self.lines = client, 1
        prelude = "env | grep -E '^(CUDA|ROCR|HIP|CAPSCHED_DEVICES)_' | tr '\\n' ' '; echo"
        self.job = submit_probe(client, files, *options, prelude=prelude, **keywords)
        self.variables = dict(word.split("=") for word in report(client, self.job))
        self.opened = report(client, self.job, 1)

    @property
    def cuda(self):
        return self.variables["CUDA_VISIBLE_DEVICES"]

    def open_again(self):
        os.kill(self.client.wait_running(self.job)["pid"], signal.SIGUSR1)
        self.lines += 1
        return report(self.client, self.job, self.lines)


def test_gpus_are_found_named_and_guarded_before_their_files_exist(driver, service, alice):
    driver.add(0, 1, 2)
    service.restart()
    assert count_gpus(service) == 3
    files = [*nvidia(0, 1, 2), *SHARED]
    tasks = [Probe(service, files, "-c", "0.5", "--gpus", count, user=alice,
                   env={"CUDA_VISIBLE_DEVICES": "7"}) for count in (1, 2, 0)]
    assert [task.cuda for task in tasks] == [uuid(0), f"{uuid(1)},{uuid(2)}", ""]

    driver.make_files(0, 1, 2)
    driver.make_file("/dev/nvidiactl", NVIDIA_MAJOR, 255)
    driver.make_file("/dev/nvidia-modeset", NVIDIA_MAJOR, 254)
    assert [task.open_again() for task in tasks] == [
        {*nvidia(0), *SHARED}, {*nvidia(1, 2), *SHARED}, {*SHARED}]


def test_a_count_or_a_list_leaves_no_other_gpu_open(driver, start_agent):
    driver.add(0, 1, 2, 3)
    files = nvidia(0, 1, 2, 3)
    agent = start_agent(NODE + "resource.gpu = 2\n")
    driver.make_files(0, 1, 2, 3)
    for setting, minors in (("resource.gpu = 2", (0, 1)),
                            ("devices.gpu = /dev/nvidia2, /dev/nvidia3", (2, 3))):
        agent.reload(NODE + setting)
        tasks = [Probe(agent, files, "--gpus", 1) for _ in minors]
        assert [(task.cuda, task.opened) for task in tasks] == [
            (uuid(minor), {*nvidia(minor)}) for minor in minors]
        agent.cancel_all()

    agent.reload(NODE + "devices.gpu = none")
    task = Probe(agent, files, env={"CUDA_VISIBLE_DEVICES": "3"})
    assert (task.cuda, task.opened) == ("3", {*files})


def test_gpus_that_come_and_go_are_noticed_and_never_given_twice(driver, start_agent):
    agent = start_agent(NODE)
    files = nvidia(0, 1, 200)
    earlier = Probe(agent, files)
    agent.write_config(NODE + "[queue not-reloaded]\n")

    driver.add(1, 200)
    wait_until(lambda: count_gpus(agent) == 2, "two GPUs to be noticed")
    assert Probe(agent, files, "--gpus", 1).cuda == uuid(1)
    shutil.rmtree(driver.directory(200))
    wait_until(lambda: count_gpus(agent) == 1, "one GPU to go")

    # From here only the kernel's announcement wakes the agent. The new GPU takes the first place
    # in the list, which the scheduler has booked.
    agent.submit("--gpus", 1, "sh", "-c", "echo $CUDA_VISIBLE_DEVICES >given")
    driver.add(0)
    Path("/sys/class/mem/null/uevent").write_text("change")
    given = agent.work / "given"
    assert wait_until(lambda: given.exists() and given.read_text()) == uuid(0) + "\n"

    driver.make_files(0, 1, 200)
    assert earlier.open_again() == set()
    assert "not-reloaded" not in agent.cli("queues").stdout


def test_a_task_waits_while_the_gpu_that_was_booked_for_it_is_in_use(driver, start_agent):
    driver.add(1)
    agent = start_agent(NODE)
    assert Probe(agent, [], "--gpus", "0.5").cuda == uuid(1)
    driver.add(0)
    wait_until(lambda: count_gpus(agent) == 2, "the second GPU to be noticed")
    # The scheduler takes both halves to be on the first of the list, and the second to be free.
    half = Probe(agent, [], "--gpus", "0.5")
    assert half.cuda == uuid(0)
    whole = agent.submit("--gpus", 1, "printenv", "CUDA_VISIBLE_DEVICES")
    agent.cli("run", "true")
    agent.cli("cancel", half.job)
    assert wait_until(lambda: agent.output(whole)) == uuid(0) + "\n"
    assert len(agent.task(whole)["attempts"]) == 1


def test_a_job_waits_for_the_driver_after_a_boot(driver, start_agent):
    driver.add(0)
    agent = start_agent(NODE)
    first = Probe(agent, [], "--gpus", 1)
    job = agent.submit("--gpus", 1, "printenv", "CUDA_VISIBLE_DEVICES")
    shutil.rmtree(driver.top)
    agent.restart()
    agent.cli("cancel", first.job)
    assert count_gpus(agent) == 0

    driver.add(0)
    driver.make_files(0)
    assert wait_until(lambda: agent.output(job)) == uuid(0) + "\n"


def test_a_gpu_goes_by_cudas_number_until_its_uuid_is_known(driver, start_agent):
    driver.add(0, 1, 2, uuid_text=UNKNOWN_UUID)
    config = NODE + "devices.gpu = /dev/nvidia0, /dev/nvidia2\n"
    unguarded = start_agent(config, fallback=True)
    assert Probe(unguarded, [], "--gpus", 1).variables == {
        "CAPSCHED_DEVICES_GPU": "/dev/nvidia0", "CUDA_VISIBLE_DEVICES": "2",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    agent = start_agent(config)
    assert [Probe(agent, [], "--gpus", 1).cuda for _ in range(2)] == ["0", "0"]
    agent.cancel_all()
    driver.add(0)
    wait_until(lambda: agent.cli("run", "--gpus", 1, "printenv", "CUDA_VISIBLE_DEVICES").stdout
               == uuid(0) + "\n", "the UUID to be used")


def test_mig_and_amd_are_called_left_out_and_render_nodes_can_be_listed(driver, start_agent):
    driver.add(0, 1)
    driver.make_files(0, 1)
    (driver.top / "capabilities/gpu0/mig/gi1/ci0").mkdir(parents=True)
    driver.make_file("/dev/kfd", 60, 0)
    nodes = [f"/dev/dri/renderD{minor}" for minor in (140, 141, 142)]
    for minor, file in enumerate(nodes, 140):
        driver.make_file(file, RENDER_MAJOR, minor)
    agent = start_agent(NODE)
    assert count_gpus(agent) == 1
    assert Probe(agent, nvidia(0, 1), "--gpus", 1).opened == {*nvidia(1)}
    for told in (agent.cli("doctor").stdout, agent.cli("check", agent.config_file).stderr):
        words = " ".join(told.split())
        assert "MIG instances are not handed out" in words and "AMD GPUs are not detected" in words

    agent.cancel_all()
    agent.reload(NODE + f"devices.gpu = {nodes[1]}, {nodes[2]}\n")
    assert "AMD" not in agent.cli("doctor").stdout
    for file in nodes[1:]:
        task = Probe(agent, nodes, "--gpus", 1, env={"HIP_VISIBLE_DEVICES": "2"})
        assert task.opened == {file}
        assert task.variables == {"CAPSCHED_DEVICES_GPU": file, "CUDA_VISIBLE_DEVICES": "0",
                                  "ROCR_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": "0"}


def test_a_listed_file_is_denied_to_running_tasks_when_it_appears(driver, start_agent):
    files = ["/dev/capsched-test-late-0", "/dev/capsched-test-late-1"]
    agent = start_agent(NODE + f"devices.fpga = {', '.join(files)}\n")
    task = Probe(agent, files, "--resource", "fpga=1")
    for minor, file in enumerate(files):
        driver.make_file(file, 60, minor)
    wait_until(lambda: task.open_again() == {files[0]}, "the other file to be denied")


@pytest.mark.skipif(Driver.top.exists(), reason="needs a machine without NVIDIA's driver")
def test_a_count_of_gpus_that_are_not_detected_gives_each_task_its_own(start_agent):
    agent = start_agent(NODE + "resource.gpu = 2\n")
    assert [Probe(agent, [], "--gpus", 1).cuda for _ in range(2)] == ["0", "1"]


def test_a_task_that_began_under_a_count_is_taken_to_use_the_first_device(start_agent):
    agent = start_agent(NODE + "resource.slot = 2\n")
    Probe(agent, [], "--resource", "slot=1")
    agent.write_config(NODE + "devices.slot = /dev/zero, /dev/full\n")
    agent.restart()
    assert Probe(agent, [], "--resource", "slot=1").variables == {
        "CAPSCHED_DEVICES_SLOT": "/dev/full"}
