#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

char *text_vformat(const char *format, va_list arguments) {
    char *text;
    return vasprintf(&text, format, arguments) < 0 ? NULL : text;
}

char *text_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = text_vformat(format, arguments);
    va_end(arguments);
    return text;
}

size_t utf8_decode(const char *text, uint32_t *ret_code_point) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80) {
        *ret_code_point = bytes[0];
        return 1;
    }
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
        return 0;

    const size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code_point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code_point = code_point << 6 | (bytes[i] & 0x3f);
    }
    const bool is_surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
    if (code_point < smallest[length] || code_point > 0x10ffff || is_surrogate)
        return 0;
    *ret_code_point = code_point;
    return length;
}

static bool is_unsafe(uint32_t code_point) {
    const bool is_control = code_point < 0x20 || (code_point >= 0x7f && code_point <= 0x9f);
    const bool breaks_or_reorders = (code_point >= 0x2028 && code_point <= 0x202e) ||
                                    (code_point >= 0x2066 && code_point <= 0x2069);
    return is_control || breaks_or_reorders;
}

static char *append_escaped_byte(char *out, unsigned char byte) {
    static const char digits[] = "0123456789abcdef";
    *out++ = '\\';
    if (byte == '\n' || byte == '\t') {
        *out++ = byte == '\n' ? 'n' : 't';
        return out;
    }
    *out++ = 'x';
    *out++ = digits[byte >> 4];
    *out++ = digits[byte & 0xf];
    return out;
}

char *text_escape(const char *text) {
    char *escaped = malloc(4 * strlen(text) + 1);
    if (!escaped)
        return NULL;
    char *out = escaped;
    while (*text) {
        if (*text >= ' ' && *text <= '~') {
            *out++ = *text++;
            continue;
        }
        uint32_t code_point;
        const size_t length = utf8_decode(text, &code_point);
        if (length == 0 || is_unsafe(code_point)) {
            out = append_escaped_byte(out, (unsigned char)*text++);
        } else {
            out = mempcpy(out, text, length);
            text += length;
        }
    }
    *out = '\0';
    return escaped;
}
