/* A script's #SBATCH lines are either refused or make a request that is fit to send. */
#include "base/output-pattern.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/slurm/request/header.h"
#include "cli/submission/script.h"
#include "tests/fuzz/fuzz.h"

static void check_request(const struct slurm_request *request) {
    const struct slurm_shape *shape = &request->shape;
    REQUIRE(shape->cpus >= 1 && shape->cpus >= shape->cpus_per_task);
    REQUIRE(shape->ntasks >= 0 && shape->gpus >= shape->gpus_per_task);
    const char *name;
    const json_t *amount;
    json_object_foreach (json_member(request->submit, "resources"), name, amount)
        REQUIRE(json_integer_value(amount) > 0);
    REQUIRE(!pattern_find_unknown(show_member(request->submit, "output"), OUTPUT_LETTERS));
    json_decref(slurm_exported(slurm_request_value(request, "export")));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static FILE *silence;
    if (!silence)
        silence = fopen("/dev/null", "we");
    FILE *const errors = stderr;
    const size_t mark = scratch_mark();
    AUTO_FREE char *content = fuzz_text(data, size);
    const char *text = script_convert(content);
    AUTO_SLURM_REQUEST struct slurm_request request = slurm_request_begin();
    stderr = silence;
    (void)slurm_header_is_alone(text);
    const bool is_read = slurm_header_read(&request, "fuzz", text) == 0 &&
                         slurm_header_check_others(&request, "fuzz", text) == 0 &&
                         slurm_request_read(&request) == 0;
    stderr = errors;
    if (is_read)
        check_request(&request);
    scratch_release(mark);
    return 0;
}
