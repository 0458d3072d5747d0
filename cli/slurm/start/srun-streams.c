/* Where the streams of srun's ranks go. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/start/srun.h"
#include "cli/step/variables.h"

#include <fcntl.h>
#include <paths.h>
#include <pwd.h>
#include <sys/stat.h>

#define DIGITS "0123456789"
#define NO_ARRAY_INDEX "4294967294"

enum {
    WIDTH_MAX = 10,
};

struct srun_file {
    const char *path;
    bool is_input;
    int fd;
};

static const char *padded(const char *digits, int width) {
    return scratch_format("%.*s%s", MAX(width - (int)strlen(digits), 0), "0000000000", digits);
}

static const char *user_name(void) {
    // cppcheck-suppress getpwuidCalled ; the command has one thread
    const struct passwd *user = getpwuid(geteuid());
    return user ? user->pw_name : scratch_format("%u", geteuid());
}

/* NULL for a letter that stands for nothing. */
static const char *expand_letter(char letter, int width, const struct step *step, int rank) {
    const char *job = or_else(getenv("SLURM_JOB_ID"), "");
    const char *step_id = scratch_format("%" PRId64, step->place->id);
    switch (letter) {
    case 'j':
        return padded(job, width);
    case 'J':
        return scratch_format("%s.%s", padded(job, width), step_id);
    case 'A':
        return padded(or_else(getenv("SLURM_ARRAY_JOB_ID"), job), width);
    case 'a':
        return padded(or_else(getenv("SLURM_ARRAY_TASK_ID"), NO_ARRAY_INDEX), width);
    case 's':
        return padded(step_id, width);
    case 't':
        return padded(scratch_format("%d", rank), width);
    case 'n':
        return padded("0", width);
    case 'N':
        return getenv("SLURMD_NODENAME");
    case 'u':
        return user_name();
    case 'x':
        return or_else(getenv("SLURM_JOB_NAME"), basename(step->command[0]));
    case '%':
        return "%";
    default:
        return NULL;
    }
}

/* A backslash anywhere turns the letters off. A job's name cannot lead to another directory. */
static const char *expand(const char *pattern, const struct step *step, int rank) {
    const bool is_literal = strchr(pattern, '\\');
    const size_t mark = scratch_mark();
    char *path = NULL;
    size_t size;
    FILE *out = must(open_memstream(&path, &size));
    for (const char *next = pattern; *next; next++) {
        const bool is_mark = *next == '%' && !is_literal;
        const size_t n_digits = is_mark ? strspn(next + 1, DIGITS) : 0;
        const int width = n_digits > 0 ? (int)MIN(strtoul(next + 1, NULL, 10), WIDTH_MAX) : 0;
        const char *text = is_mark ? expand_letter(next[1 + n_digits], width, step, rank) : NULL;
        if (text)
            next += 1 + n_digits;
        else if (*next != '\\' || next[1] == '\\')
            (void)fputc(*next == '\\' ? *++next : *next, out);
        for (; text && *text; text++)
            (void)fputc(*text == '/' ? '_' : *text, out);
    }
    scratch_release(mark);
    return scratch_keep(fclose(out) == 0 ? path : NULL);
}

/* Whether the job's script writes there too, so that emptying it would lose its output. */
static bool is_our_output(const char *path) {
    struct stat named;
    struct stat ours;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (stat(path, &named) == 0 && fstat(fd, &ours) == 0 && named.st_dev == ours.st_dev &&
            named.st_ino == ours.st_ino)
            return true;
    return false;
}

/* Ranks that name one file get one descriptor. Negative after saying why. */
static int open_file(struct srun_streams *streams, const char *path, bool is_input, bool appends) {
    for (size_t i = 0; i < streams->n_files; i++)
        if (streams->files[i].is_input == is_input && text_equal(streams->files[i].path, path))
            return streams->files[i].fd;
    const int truncation = is_input || appends || is_our_output(path) ? 0 : O_TRUNC;
    const int flags = is_input ? O_RDONLY : O_WRONLY | O_CREAT | O_APPEND | truncation;
    const int fd = open(path, flags | O_CLOEXEC | O_NOCTTY, DEFFILEMODE);
    if (fd < 0)
        (void)slurm_error("Could not open %s: %s.", path, strerror(errno));
    else
        streams->files[streams->n_files++] = (struct srun_file){path, is_input, fd};
    return fd;
}

/* The file that `mode` gives a rank, or NULL for our own stream. */
static const char *path_for(const char *mode, const struct step *step, int rank) {
    int64_t only_rank;
    if (step->is_interactive)
        return rank == 0 ? NULL : _PATH_DEVNULL;
    if (!mode || strcasecmp(mode, "all") == 0)
        return NULL;
    if (strcasecmp(mode, "none") == 0)
        return _PATH_DEVNULL;
    if (!parse_integer(mode, 0, step->n_ranks - 1, &only_rank))
        return rank == only_rank ? NULL : _PATH_DEVNULL;
    return expand(mode, step, rank);
}

int srun_streams_open(struct srun_streams *streams, const struct invocation *invocation,
                      const struct step *step) {
    /* As with the script's own output, a requeue loses nothing. */
    const char *open_mode =
        or_else(option_value(invocation, "open-mode"),
                variable_number("CAPSCHED_ATTEMPT", 1) > 1 ? "append" : "truncate");
    if (!*open_mode || !strchr("aAtT", *open_mode))
        return slurm_error("--open-mode '%s' is neither append nor truncate.", open_mode);
    const char *output = option_value(invocation, "output");
    const char *const modes[STEP_STREAMS] = {option_value(invocation, "input"), output,
                                             or_else(option_value(invocation, "error"), output)};
    streams->of_ranks = must(calloc((size_t)step->n_ranks, sizeof *streams->of_ranks));
    streams->files = must(calloc((size_t)step->n_ranks * STEP_STREAMS, sizeof *streams->files));
    for (int rank = 0; rank < step->n_ranks; rank++) {
        for (int stream = 0; stream < STEP_STREAMS; stream++) {
            const char *path = path_for(modes[stream], step, rank);
            streams->of_ranks[rank][stream] =
                path ? open_file(streams, path, stream == STDIN_FILENO, strchr("aA", *open_mode))
                     : stream;
            if (streams->of_ranks[rank][stream] < 0)
                return EXIT_FAILURE;
        }
    }
    return 0;
}

void srun_streams_close(struct srun_streams *streams) {
    for (size_t i = 0; i < streams->n_files; i++)
        close_fd(&streams->files[i].fd);
    free(streams->files);
    free(streams->of_ranks);
}
