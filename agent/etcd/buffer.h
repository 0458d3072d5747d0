/* Growing text, and the base64 in which the gateway takes and gives keys and values. */
#pragma once

#include "base/macro.h"

#include <stdbool.h>
#include <sys/types.h>

/* All zeroes is empty. A lack of memory is remembered, so a writer checks once, at the end. */
struct etcd_buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool out_of_memory;
};

void etcd_buffer_clear(struct etcd_buffer *buffer);
void etcd_buffer_add(struct etcd_buffer *buffer, const void *data, size_t size);
void etcd_buffer_add_text(struct etcd_buffer *buffer, const char *text);
/* Each of these two writes `before`, and then a JSON string. */
void etcd_buffer_add_base64(struct etcd_buffer *buffer, const char *before, const void *data,
                            size_t size);
void etcd_buffer_add_integer(struct etcd_buffer *buffer, const char *before, int64_t value);

/* `ret_data` must hold length / 4 * 3 bytes. Returns how many it got, or -EBADMSG. */
ssize_t etcd_base64_decode(const char *text, size_t length, char *ret_data);
