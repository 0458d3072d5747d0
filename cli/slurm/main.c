/* Slurm's commands are links to this one program, which goes by the name that it was called by. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/slurm/syntax/command.h"

#define COMMANDS(X)                                                                                \
    X(sacct)                                                                                       \
    X(sacctmgr) X(salloc) X(sbatch) X(scancel) X(scontrol) X(seff) X(sinfo) X(squeue) X(srun)

#define DECLARE(name) extern const struct slurm_command command_##name;
COMMANDS(DECLARE)
#define POINT_TO(name) &command_##name,
static const struct slurm_command *const commands[] = {COMMANDS(POINT_TO)};

static int run(const struct slurm_command *command, char *const *words) {
    AUTO_INVOCATION struct invocation invocation = {0};
    slurm_parse_variables(command, &invocation);
    const char *fault = slurm_parse(command, words, &invocation);
    if (fault) {
        (void)slurm_error("%s Try '%s --help'.", fault, command->name);
        return command->usage_status != 0 ? command->usage_status : EXIT_FAILURE;
    }
    if (option_given(&invocation, "help") || option_given(&invocation, "usage"))
        slurm_print_help(command);
    else if (option_given(&invocation, "version"))
        print_line("slurm " SLURM_VERSION);
    else
        return command->run(&invocation);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    const char *name = argc > 0 ? basename(argv[0]) : "";
    output_begin();
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (text_equal(commands[i]->name, name)) {
            output_set_program(name);
            return output_end(run(commands[i], argv + 1));
        }
    }
    return output_end(print_failure("Run this through one of its links, such as sbatch."));
}
