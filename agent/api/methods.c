#include "agent/api/methods.h"

#include "base/text.h"

#define INTERFACE_NAME "io.capsched"
#define SERVICE_NAME "org.varlink.service"

/* The file itself, so that what we serve cannot drift from what the manual shows. */
__asm__(".pushsection .rodata\n"
        ".globl capsched_interface_text\n"
        ".hidden capsched_interface_text\n"
        "capsched_interface_text:\n"
        ".incbin \"agent/api/io.capsched.varlink\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char capsched_interface_text[];

static const char service_interface_text[] =
    "interface " SERVICE_NAME "\n\n"
    "method GetInfo() -> (vendor: string, product: string, version: string, url: string, "
    "interfaces: []string)\n"
    "method GetInterfaceDescription(interface: string) -> (description: string)\n\n"
    "error InterfaceNotFound (interface: string)\n"
    "error MethodNotFound (method: string)\n"
    "error MethodNotImplemented (method: string)\n"
    "error InvalidParameter (parameter: string)\n";

static void get_info(struct call *call) {
    call_reply(call, json_pack("{ss ss ss ss s[ss]}", "vendor", "capsched", "product", "capschedd",
                               "version", CAPSCHED_VERSION, "url", "man:capschedd(8)", "interfaces",
                               INTERFACE_NAME, SERVICE_NAME));
}

static void get_interface_description(struct call *call) {
    const char *name = json_member_text(call->parameters, "interface");
    if (text_equal(name, INTERFACE_NAME))
        call_reply(call, json_pack("{ss}", "description", capsched_interface_text));
    else if (text_equal(name, SERVICE_NAME))
        call_reply(call, json_pack("{ss}", "description", service_interface_text));
    else
        call_fail_with(call, SERVICE_NAME ".InterfaceNotFound",
                       json_pack("{ss}", "interface", name));
}

static const struct method method_get_info = {.name = "GetInfo", .run = get_info, .is_local = true};
static const struct method method_get_interface_description = {
    .name = "GetInterfaceDescription",
    .run = get_interface_description,
    .is_local = true,
    .parameters = PARAMETERS({"interface", FIELD_TEXT, 0, 255, true}),
};

static const struct method *const service_methods[] = {&method_get_info,
                                                       &method_get_interface_description, NULL};

static const struct method *const capsched_methods[] = {
    &method_submit,
    &method_attach,
    &method_update,
    &method_wait,
    &method_cancel,
    &method_hold,
    &method_release,
    &method_suspend,
    &method_resume,
    &method_signal,
    &method_requeue,
    &method_retry,
    &method_get_job,
    &method_list_jobs,
    &method_list_tasks,
    &method_why,
    &method_list_queues,
    &method_get_queue,
    &method_list_nodes,
    &method_get_health,
    &method_get_metrics,
    &method_drain,
    &method_undrain,
    &method_get_usage,
    &method_get_outside_usage,
    &method_get_history,
    NULL,
};

static const struct method *find_in(const struct method *const *methods, const char *name) {
    for (; name && methods && *methods; methods++)
        if (text_equal((*methods)->name, name))
            return *methods;
    return NULL;
}

const struct method *method_find(const char *name, const struct method *const *more) {
    const struct method *method = find_in(capsched_methods, text_after(name, INTERFACE_NAME "."));
    if (!method)
        method = find_in(more, text_after(name, INTERFACE_NAME "."));
    return method ? method : find_in(service_methods, text_after(name, SERVICE_NAME "."));
}
