#include "model/outside.h"

#include "base/text.h"

static const char *const kind_names[] = {
    [HOLDER_USER] = "user", [HOLDER_UNIT] = "unit", [HOLDER_SYSTEM] = "system"};

json_t *outside_use_to_json(const struct outside_use *use) {
    AUTO_JSON json_t *holders = json_array();
    for (size_t i = 0; i < use->n_holders; i++) {
        const struct outside_holder *holder = &use->holders[i];
        const struct json_field fields[] = {
            {"kind", json_string(kind_names[holder->kind])},
            {"name", json_from_bytes(holder->name)},
            {"queue", json_from_bytes(holder->queue)},
            {"cpus", json_integer(holder->cpus_milli)},
            {"memory", json_integer(holder->memory_bytes)},
            {"gpus", json_integer((json_int_t)holder->gpus)},
        };
        if (json_array_append_new(holders, JSON_FROM_FIELDS(fields)) < 0)
            return NULL;
    }
    const struct json_field fields[] = {
        {"holders", MOVE(holders)},
        {"spare_cpus", json_integer(use->spare_cpus_milli)},
        {"spare_memory", json_integer(use->spare_memory_bytes)},
    };
    return JSON_FROM_FIELDS(fields);
}

/* It comes from another node, so it is kept within bounds in which no sum overflows. */
static int64_t amount_of(const json_t *object, const char *key) {
    const int64_t amount = json_integer_value(json_member(object, key));
    return MIN(MAX(amount, 0), INT64_C(1) << 48);
}

static enum holder_kind kind_of(const json_t *holder) {
    for (size_t kind = 0; kind < ARRAY_SIZE(kind_names); kind++)
        if (text_equal(kind_names[kind], json_member_text(holder, "kind") ?: ""))
            return (enum holder_kind)kind;
    return HOLDER_SYSTEM;
}

int outside_use_from_json(const json_t *object, struct outside_use *ret_use) {
    const json_t *array = json_member(object, "holders");
    struct outside_holder *holders = calloc(json_array_size(array) + 1, sizeof(*holders));
    if (!holders)
        return -ENOMEM;
    size_t i;
    const json_t *holder;
    json_array_foreach (array, i, holder)
        holders[i] = (struct outside_holder){
            .kind = kind_of(holder),
            .name = json_member_text(holder, "name") ?: "",
            .queue = json_member_text(holder, "queue"),
            .cpus_milli = amount_of(holder, "cpus"),
            .memory_bytes = amount_of(holder, "memory"),
            .gpus = (device_mask_t)json_integer_value(json_member(holder, "gpus")),
        };
    *ret_use =
        (struct outside_use){holders, json_array_size(array), amount_of(object, "spare_cpus"),
                             amount_of(object, "spare_memory")};
    return 0;
}

void outside_use_cleanup(struct outside_use *use) {
    free((struct outside_holder *)use->holders);
    *use = (struct outside_use){0};
}
