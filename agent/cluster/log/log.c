#include "agent/cluster/log/log.h"

#include "base/json.h"
#include "base/text.h"

#include <inttypes.h>

#define HEADER_FORMAT "sI sI sb sb sb sI sI sI"

struct key log_key(const struct session *session, int64_t entry) {
    return session_key(session, "log/%019" PRId64, entry);
}

char *log_entry_format(const struct log_header *header, const char *slice, size_t length) {
    const struct log_shape *shape = &header->shape;
    AUTO_JSON json_t *object = json_pack(
        "{" HEADER_FORMAT " sI}", "term", (json_int_t)header->term, "stamp",
        (json_int_t)header->stamp, "snapshot", header->is_snapshot, "first", header->is_first,
        "last", header->is_last, "snapshot_entry", (json_int_t)shape->snapshot_entry,
        "snapshot_bytes", (json_int_t)shape->snapshot_bytes, "later_bytes",
        (json_int_t)shape->later_bytes, "columns", (json_int_t)header->n_columns);
    AUTO_FREE char *line = object ? json_dumps(object, JSON_COMPACT) : NULL;
    return line ? text_format("%s\n%.*s", line, (int)length, slice) : NULL;
}

const char *log_entry_parse(const char *entry, struct log_header *ret_header) {
    const char *end = strchr(entry, '\n');
    AUTO_JSON json_t *object = end ? json_loadb(entry, (size_t)(end - entry), 0, NULL) : NULL;
    json_int_t numbers[5];
    int flags[3];
    if (!object ||
        json_unpack(object, "{" HEADER_FORMAT "}", "term", &numbers[0], "stamp", &numbers[4],
                    "snapshot", &flags[0], "first", &flags[1], "last", &flags[2], "snapshot_entry",
                    &numbers[1], "snapshot_bytes", &numbers[2], "later_bytes", &numbers[3]) < 0)
        return NULL;
    *ret_header = (struct log_header){numbers[0],
                                      numbers[4],
                                      flags[0],
                                      flags[1],
                                      flags[2],
                                      {numbers[1], numbers[2], numbers[3]},
                                      json_integer_value(json_member(object, "columns"))};
    return end + 1;
}
