"""An MPI program in a batch job, with Debian's Open MPI and MPICH."""

import shutil
import subprocess

import pytest

from conda import PROGRAMS

pytestmark = pytest.mark.quick
# Open MPI's own refusal to run as root has nothing to do with the job.
AS_ANYONE = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture(params=["openmpi", "mpich"])
def mpi(request, agent):
    subprocess.run([f"mpicc.{request.param}", "-o", agent.work / "ranks", PROGRAMS / "ranks.c"],
                   check=True)
    return request.param


def run(agent, command):
    job = int(agent.slurm("sbatch", "--parsable", "--ntasks=3", "--error=errors", "--wrap", command,
                          env=AS_ANYONE).stdout)
    return agent.wait_ended(job)["exit_code"], agent.output(job), \
        (agent.work / "errors").read_text()


def test_mpirun_starts_a_rank_for_each_task(agent, mpi):
    status, output, errors = run(agent, f"{shutil.which(f'mpirun.{mpi}')} ./ranks")
    assert (status, output) == (0, "3 ranks, sum 3\n"), errors


def test_srun_runs_one_world_or_refuses(agent, mpi):
    status, output, errors = run(agent, "srun ./ranks")
    if mpi == "mpich":
        assert (status, output) == (0, "3 ranks, sum 3\n"), errors
    else:
        assert status != 0 and output == "" and "with-mpirun" in errors


def test_open_mpi_pins_no_rank_in_any_job(agent):
    assert agent.cli("run", "mpirun.openmpi", "-n", 1, "env", "-u", "OMP_NUM_THREADS", "nproc",
                     env=AS_ANYONE).stdout == subprocess.check_output("nproc", text=True)
