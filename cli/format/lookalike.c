#include "cli/format/lookalike.h"

#include <assert.h>

#include "base/text.h"
#include "cli/format/output.h"

static const char invisible[] = "an invisible character";
static const char space[] = "a typographic space";
static const char no_break_space[] = "a no-break space";
static const char dash[] = "a typographic dash";
static const char quote[] = "a typographic quote";

static const struct {
    uint32_t first;
    uint32_t last;
    const char *plain;
    const char *name;
} ranges[] = {
    {0x01, 0x08, "", invisible},
    {0x0b, 0x0c, " ", invisible},
    {0x0e, 0x1f, "", invisible},
    {0x7f, 0x9f, "", invisible},
    {0xa0, 0xa0, " ", no_break_space},
    {0xad, 0xad, "", invisible},
    {0x34f, 0x34f, "", invisible},
    {0x61c, 0x61c, "", invisible},
    {0x1680, 0x1680, " ", space},
    {0x180e, 0x180e, "", invisible},
    {0x2000, 0x200a, " ", space},
    {0x200b, 0x200f, "", invisible},
    {0x2010, 0x2015, "-", dash},
    {0x2018, 0x201b, "'", quote},
    {0x201c, 0x201f, "\"", quote},
    {0x2028, 0x2029, " ", invisible},
    {0x202a, 0x202e, "", invisible},
    {0x202f, 0x202f, " ", no_break_space},
    {0x205f, 0x205f, " ", space},
    {0x2060, 0x206f, "", invisible},
    {0x2212, 0x2212, "-", dash},
    {0x3000, 0x3000, " ", space},
    {0xfe00, 0xfe0f, "", invisible},
    {0xfeff, 0xfeff, "", invisible},
    {0xff03, 0xff03, "#", "a full-width number sign"},
    {0xff0d, 0xff0d, "-", dash},
    {0xfffd, 0xfffd, " ", "a replacement character"},
};

struct lookalike lookalike_at(const char *text) {
    assert(*text != '\0');
    struct lookalike found = {0};
    found.length = utf8_decode(text, &found.code_point);
    /* A byte that is not UTF-8 stands for itself. */
    if (found.length == 0)
        found = (struct lookalike){.code_point = (unsigned char)*text, .length = 1};
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
        if (found.code_point >= ranges[i].first && found.code_point <= ranges[i].last) {
            found.plain = ranges[i].plain;
            found.name = ranges[i].name;
        }
    return found;
}

char *lookalikes_replace(const char *text) {
    char *plain = scratch_format("%s", text);
    char *out = plain;
    while (*text) {
        const struct lookalike next = lookalike_at(text);
        out = next.plain ? stpcpy(out, next.plain) : mempcpy(out, text, next.length);
        text += next.length;
    }
    *out = '\0';
    return plain;
}
