#include "agent/cluster/rpc/dispensable.h"

#include "agent/api/methods.h"

static int move_dispensable(const json_t *call, json_t *from, json_t *to) {
    const char *method_name = json_member_text(call, "method");
    const struct method *method = method_name ? method_find(method_name, NULL) : NULL;
    for (const char *const *name = method ? method->dispensable : NULL; name && *name; name++) {
        json_t *value = json_member(from, *name);
        if (value && json_object_set(to, *name, value) < 0)
            return -ENOMEM;
        (void)json_object_del(from, *name);
    }
    return 0;
}

json_t *dispensable_set_aside(const json_t *call) {
    json_t *original = json_member(call, "parameters");
    AUTO_JSON json_t *parameters = original ? json_copy(original) : json_object();
    AUTO_JSON json_t *aside = json_object();
    AUTO_JSON json_t *copy = json_copy((json_t *)call);
    if (json_object_set(copy, "parameters", parameters) < 0 ||
        json_object_set(copy, "dispensable", aside) < 0 ||
        move_dispensable(call, parameters, aside) < 0)
        return NULL;
    return MOVE(copy);
}

int dispensable_take_back(json_t *call) {
    return move_dispensable(call, json_member(call, "dispensable"),
                            json_member(call, "parameters"));
}
