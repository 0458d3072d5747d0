# shellcheck shell=bash
# For the commands in lines/.

# Prints the new job's id.
job() { sbatch --parsable "$@"; }

# is STATE JOB: every task of the job is in that state, and the accounts say so too.
is() {
    [[ $(squeue -h -t all -j "$2" -o %T | sort -u) == "$1" ]] &&
        [[ $(sacct -nXP -j "$2" -o State | cut -d' ' -f1 | sort -u) == "$1" ]]
}

idle() { [[ -z $(squeue -h -o %i) ]]; }

# Keeps these KEY=VALUE words of the input.
only() { tr -s ' ' '\n' | grep -E "^($(tr ' ' '|' <<<"$*"))=" | sort; }

# Prints what a job with these options is given.
given() {
    local id
    id=$(sbatch --parsable --hold "$@") || return
    squeue -h -j "$id" -o 'name=%j partition=%P cpus=%C time=%l'
    scontrol show job "$id" | grep -o 'TRES=[^ ]*' | head -n1 | grep -o 'mem=[^,]*'
    scancel "$id"
}

# Prints the output of a job with these options, once it has ended.
batch() {
    rm -f out
    sbatch --quiet --output=out "$@" >/dev/null || return
    until idle; do sleep 0.2; done
    cat out
}

sizes() {
    only SLURM_{NTASKS,NPROCS,NTASKS_PER_NODE,TASKS_PER_NODE,CPUS_PER_TASK,CPUS_ON_NODE} \
        SLURM_{JOB_CPUS_PER_NODE,MEM_PER_NODE,MEM_PER_CPU}
}
