"""Debian's Open MPI and MPICH in and around srun's steps."""

import os
import subprocess

import pytest

pytestmark = pytest.mark.quick
ENVIRONMENT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
               "OMPI_MCA_btl": "self,vader"}
SOURCE = r"""
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && rank == 1)
        MPI_Abort(MPI_COMM_WORLD, 7);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("%d of %d\n", rank, size);
    return MPI_Finalize();
}
"""
BOTH = ["0 of 2", "1 of 2"]


def build(agent, mpi):
    subprocess.run([f"mpicc.{mpi}", "-x", "c", "-o", agent.work / "ranks", "-"], input=SOURCE,
                   text=True, check=True)


def salloc(agent, script):
    return agent.slurm("salloc", "-n2", "sh", "-c", script, env=ENVIRONMENT, check=False)


def test_mpich_behind_a_script_is_one_world(agent):
    build(agent, "mpich")
    done = salloc(agent, "srun --export=NONE /bin/sh -c './ranks; true'")
    assert sorted(done.stdout.splitlines()) == BOTH, done.stderr
    assert salloc(agent, "srun ./ranks abort").returncode == 7


@pytest.mark.parametrize("launcher", ["srun", "capsched step -n 2"])
def test_open_mpi_behind_a_script_is_refused(agent, launcher):
    build(agent, "openmpi")
    done = salloc(agent, f"{launcher} sh -c 'OMPI_MCA_pml=ob1 ./ranks'".replace(
        "capsched", str(agent.programs.capsched)))
    assert done.returncode != 0 and done.stdout == "" and "with-mpirun" in done.stderr


@pytest.mark.fallback
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_an_ordinary_user_has_mpirun_below_a_step_of_one(agent, mpi):
    build(agent, mpi)
    done = salloc(agent, f"srun -n1 --preserve-env mpirun.{mpi} ./ranks")
    assert sorted(done.stdout.splitlines()) == BOTH, done.stderr


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_mpirun_pins_no_rank_to_a_cpu_that_other_jobs_would_pick(agent, mpi):
    done = salloc(agent, f"mpirun.{mpi} env -u OMP_NUM_THREADS nproc")
    assert done.stdout.split() == [str(len(os.sched_getaffinity(0)))] * 2, done.stderr
