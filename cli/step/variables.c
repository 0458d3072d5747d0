#include "cli/step/variables.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

#define THREADS_VARIABLE "OMP_NUM_THREADS"

/* Open MPI needs a PMIx server, and without one each copy would take itself for rank 0 of 1. Asking
 * for a component that does not exist makes MPI_Init() fail, with that component's name in the
 * message. Scripts have no reason to set these frameworks. The first is the first that version 4
 * opens. */
static const char *const open_mpi_frameworks[] = {"OMPI_MCA_schizo", "OMPI_MCA_op"};
#define OPEN_MPI_REFUSAL "start-Open-MPI-programs-with-mpirun"

/* Each names the task's GPUs in the same order. */
static const char *const gpu_lists[] = {"CAPSCHED_DEVICES_GPU", "CUDA_VISIBLE_DEVICES",
                                        "ROCR_VISIBLE_DEVICES"};

int variable_number(const char *name, int fallback) {
    int64_t number;
    return parse_integer(or_else(getenv(name), ""), 0, INT32_MAX, &number) ? fallback : (int)number;
}

void variable_set_number(const char *name, int64_t number) {
    (void)setenv(name, scratch_format("%" PRId64, number), true);
}

int64_t enclosing_step_id(void) {
    return variable_number("CAPSCHED_STEP_ID", -1);
}

static int count_items(const char *list) {
    int count = list && *list;
    for (; list && *list; list++)
        count += *list == ',';
    return count;
}

bool task_booking_read(struct task_booking *ret) {
    int64_t cpus_milli;
    if (!getenv("CAPSCHED_JOB_ID") ||
        parse_milli(or_else(getenv("CAPSCHED_CPUS"), ""), &cpus_milli))
        return false;
    *ret = (struct task_booking){
        .cpus = (int)MIN(MAX((cpus_milli + MILLI - 1) / MILLI, 1), INT16_MAX),
        .gpus = count_items(getenv("CAPSCHED_DEVICES_GPU")),
    };
    return true;
}

static const char *pick_items(const char *list, const int *positions, int count) {
    const char *picked = "";
    char *rest = scratch_format("%s", list);
    for (int position = 0, i = 0; rest && i < count; position++) {
        const char *item = strsep(&rest, ",");
        if (position == positions[i])
            picked = scratch_format("%s%s%s", picked, i++ > 0 ? "," : "", item);
    }
    return picked;
}

const char *step_gpus_among(const struct step *step, const char *list) {
    return pick_items(list, step->place->gpus, step->place->n_gpus);
}

static void narrow_gpus(const struct step *step, int rank) {
    const int *positions = step->place->gpus + (ptrdiff_t)rank * step->gpus_per_rank;
    const int count = step->gpus_per_rank > 0 ? step->gpus_per_rank : step->place->n_gpus;
    for (size_t i = 0; i < ARRAY_SIZE(gpu_lists); i++) {
        const char *list = getenv(gpu_lists[i]);
        if (list)
            (void)setenv(gpu_lists[i], pick_items(list, positions, count), true);
    }
    /* HIP counts among the GPUs that ROCr shows it. */
    if (count_items(getenv("ROCR_VISIBLE_DEVICES")) > 0)
        (void)unsetenv("HIP_VISIBLE_DEVICES");
}

/* The agent's count is for the whole task. One that the user has set stays. */
static void divide_threads(const struct step *step) {
    struct task_booking booking;
    if (task_booking_read(&booking) && !getenv("CAPSCHED_KEEP_THREADS") &&
        variable_number(THREADS_VARIABLE, 0) == booking.cpus)
        variable_set_number(THREADS_VARIABLE, step->threads_per_rank);
}

/* What an enclosing step has set does not hold for a rank that is alone. */
static void introduce_to_mpi(const struct step *step, int rank, int pmi_fd) {
    const bool has_peers = pmi_fd >= 0 && !(step->is_interactive && rank == 0);
    for (size_t i = 0; i < ARRAY_SIZE(open_mpi_frameworks); i++) {
        if (has_peers)
            (void)setenv(open_mpi_frameworks[i], OPEN_MPI_REFUSAL, true);
        else if (text_equal(or_else(getenv(open_mpi_frameworks[i]), ""), OPEN_MPI_REFUSAL))
            (void)unsetenv(open_mpi_frameworks[i]);
    }
    if (has_peers) {
        variable_set_number("PMI_FD", pmi_fd);
        variable_set_number("PMI_RANK", rank);
        variable_set_number("PMI_SIZE", step->n_ranks);
    } else {
        (void)unsetenv("PMI_FD");
        (void)unsetenv("PMI_RANK");
        (void)unsetenv("PMI_SIZE");
    }
}

void variables_set_for_rank(const struct step *step, int rank, int pmi_fd) {
    variable_set_number("CAPSCHED_STEP_ID", step->place->id);
    variable_set_number("CAPSCHED_RANK", rank);
    variable_set_number("CAPSCHED_RANKS", step->n_ranks);
    divide_threads(step);
    if (step->place->n_gpus > 0)
        narrow_gpus(step, rank);
    introduce_to_mpi(step, rank, pmi_fd);
}

bool variable_describes_rank(const char *variable) {
    static const char *const beginnings[] = {
        "CAPSCHED_",
        "PMI_",
        "OMPI_MCA_",
        "PRTE_MCA_",
        "OMP_NUM_THREADS=",
        "CUDA_VISIBLE_DEVICES=",
        "CUDA_DEVICE_ORDER=",
        "ROCR_VISIBLE_DEVICES=",
        "HIP_VISIBLE_DEVICES=",
    };
    for (size_t i = 0; i < ARRAY_SIZE(beginnings); i++)
        if (text_after(variable, beginnings[i]))
            return true;
    return false;
}
