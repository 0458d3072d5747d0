#include "cli/slurm/start/allocation.h"

#include "cli/format/output.h"
#include "cli/format/values.h"

int allocation_read_patience(const struct invocation *invocation, usec_t *ret) {
    const char *text = or_else(option_value(invocation, "immediate"), "1");
    int64_t seconds;
    const char *why = parse_integer(text, 0, INT32_MAX, &seconds);
    if (why)
        return slurm_error("--immediate '%s' %s.", text, why);
    *ret = option_given(invocation, "immediate") ? seconds * USEC_PER_SEC : 0;
    return 0;
}

static json_t *send_request(const void *request, struct client *client) {
    return slurm_request_send(request, client);
}

int allocation_run(const struct invocation *invocation, struct slurm_request *request,
                   const char *default_name, json_t *command, struct attach_options how) {
    (void)json_object_update_new(request->submit,
                                 json_pack("{so sb}", "command", command, "attached", true));
    if (!json_member(request->submit, "name") && *default_name)
        (void)json_object_set_new(request->submit, "name", json_from_bytes(default_name));
    AUTO_CLIENT struct client client = client_for(invocation);
    if (allocation_read_patience(invocation, &how.patience) != 0 ||
        slurm_request_complete(request, &client) != 0)
        return EXIT_FAILURE;
    client_close(&client);
    how.send = send_request;
    how.context = request;
    how.failure_status = EXIT_FAILURE;
    return attachment_run(invocation, request->submit, &how);
}
