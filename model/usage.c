#include "model/usage.h"

#include "base/macro.h"

#include <errno.h>

static json_t *sum_of(json_t *sum, const json_t *more) {
    if (json_is_object(more)) {
        AUTO_JSON json_t *object = json_is_object(sum) ? json_incref(sum) : json_object();
        return !object || usage_add(object, more) < 0 ? NULL : MOVE(object);
    }
    if (!json_is_number(more))
        return sum ? json_incref(sum) : json_null();
    if (json_is_integer(more) && !json_is_real(sum))
        return json_integer(json_integer_value(sum) + json_integer_value(more));
    return json_real(json_number_value(sum) + json_number_value(more));
}

int usage_add(json_t *account, const json_t *part) {
    const char *key;
    const json_t *more;
    json_object_foreach ((json_t *)part, key, more)
        if (json_object_set_new(account, key, sum_of(json_object_get(account, key), more)) < 0)
            return -ENOMEM;
    return 0;
}

int64_t usage_round_wait_seconds(usec_t wait) {
    int64_t unit = USEC_PER_SEC;
    while (wait / unit >= 100)
        unit *= 10;
    return (MAX(wait, 0) / (unit / 2) + 1) / 2 * (unit / USEC_PER_SEC);
}

static int64_t count_waits_up_to(const json_t *waits, int64_t seconds) {
    int64_t total = 0;
    const char *length;
    const json_t *count;
    json_object_foreach ((json_t *)waits, length, count)
        if (strtoll(length, NULL, 10) <= seconds)
            total += json_integer_value(count);
    return total;
}

json_t *usage_wait_percentile(const json_t *waits, int percent) {
    int64_t low = 0;
    int64_t high = INT32_MAX;
    const int64_t total = count_waits_up_to(waits, high);
    if (total == 0)
        return json_null();
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (count_waits_up_to(waits, middle) * 100 >= total * percent)
            high = middle;
        else
            low = middle + 1;
    }
    return json_integer(low);
}

bool end_is_failure(enum end_reason reason, bool has_exit_code_0) {
    switch (reason) {
    case END_EXITED:
        return !has_exit_code_0;
    case END_SIGNALED:
    case END_OUT_OF_MEMORY:
    case END_OVER_VMEM:
    case END_TIMEOUT:
    case END_NODE_LOST:
    case END_LAUNCH_FAILED:
    case END_LEFT_RUNNING:
        return true;
    default:
        return false;
    }
}
