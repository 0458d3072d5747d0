capsched-slurm(1)

# NAME

capsched-slurm - Slurm's commands, for capsched

# SYNOPSIS

*sbatch*, *srun*, *salloc*, *squeue*, *scancel*, *sacct*, *sinfo*, *scontrol*,
*seff*, *sacctmgr* [_OPTION_...] [_ARGUMENT_...]

# DESCRIPTION

These take the options and print the output of Slurm 22.05's commands of the same
names, and pass the work to *capschedd*(8). A partition is a queue, and a job
runs on one node. Each is a link to *capsched-slurm*, and lists its options with
*--help*.

An option that only describes another site is accepted with a note. One that
would change the result and cannot be honoured is refused. The page
_docs/slurm.md_ of capsched's manual lists the differences.

# ENVIRONMENT

*CAPSCHED_SOCKET*
	The agent's socket, in place of _/run/capsched/capsched.sock_.

# SEE ALSO

*capsched*(1), *capsched.conf*(5)
