#include "agent/etcd/buffer.h"

#include "base/array.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void etcd_buffer_clear(struct etcd_buffer *buffer) {
    free(buffer->data);
    *buffer = (struct etcd_buffer){0};
}

static char *extend(struct etcd_buffer *buffer, size_t size) {
    if (ARRAY_RESERVE(buffer->data, buffer->capacity, buffer->size + size + 1) < 0)
        buffer->out_of_memory = true;
    if (buffer->out_of_memory)
        return NULL;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

void etcd_buffer_add(struct etcd_buffer *buffer, const void *data, size_t size) {
    char *added = size > 0 ? extend(buffer, size) : NULL;
    if (added)
        memcpy(added, data, size);
}

void etcd_buffer_add_text(struct etcd_buffer *buffer, const char *text) {
    etcd_buffer_add(buffer, text, strlen(text));
}

void etcd_buffer_add_base64(struct etcd_buffer *buffer, const char *before, const void *data,
                            size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const unsigned char *bytes = data;
    etcd_buffer_add_text(buffer, before);
    char *out = extend(buffer, (size + 2) / 3 * 4 + 2);
    if (!out)
        return;
    *out++ = '"';
    for (size_t i = 0; i < size; i += 3) {
        const size_t left = size - i;
        const uint32_t group =
            bytes[i] << 16 | (left > 1 ? bytes[i + 1] << 8 : 0) | (left > 2 ? bytes[i + 2] : 0);
        *out++ = digits[group >> 18];
        *out++ = digits[group >> 12 & 63];
        *out++ = left > 1 ? digits[group >> 6 & 63] : '=';
        *out++ = left > 2 ? digits[group & 63] : '=';
    }
    *out = '"';
}

void etcd_buffer_add_integer(struct etcd_buffer *buffer, const char *before, int64_t value) {
    char text[sizeof("\"-9223372036854775808\"")];
    (void)snprintf(text, sizeof(text), "\"%" PRId64 "\"", value);
    etcd_buffer_add_text(buffer, before);
    etcd_buffer_add_text(buffer, text);
}

static int digit_value(char digit) {
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

ssize_t etcd_base64_decode(const char *text, size_t length, char *ret_data) {
    if (length % 4 != 0)
        return -EBADMSG;
    for (int padding = 0; padding < 2 && length > 0 && text[length - 1] == '='; padding++)
        length--;

    char *out = ret_data;
    uint32_t bits = 0;
    int n_bits = 0;
    for (size_t i = 0; i < length; i++) {
        const int value = digit_value(text[i]);
        if (value < 0)
            return -EBADMSG;
        bits = bits << 6 | (uint32_t)value;
        n_bits += 6;
        if (n_bits >= 8) {
            n_bits -= 8;
            *out++ = (char)(bits >> n_bits);
        }
    }
    return out - ret_data;
}
