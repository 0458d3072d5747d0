/* What a parser accepts is in range, and reads back from the way that it is printed. */
#include "base/cleanup.h"
#include "base/units.h"
#include "tests/fuzz/fuzz.h"

typedef const char *parser_t(const char *text, int64_t *ret);

/* Printing rounds: by up to `slack`, and up to one part in `parts`. */
static void check(const char *text, parser_t *parse, struct formatted (*format)(int64_t),
                  int64_t slack, int64_t parts) {
    int64_t value = -1;
    if (parse(text, &value)) {
        REQUIRE(value == -1);
        return;
    }
    REQUIRE(value >= 0);
    int64_t again = -1;
    REQUIRE(!parse(format(value).text, &again));
    REQUIRE(llabs(again - value) <= slack + value / parts);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *text = fuzz_text(data, size);
    check(text, parse_milli, format_milli, 0, INT64_MAX);
    check(text, parse_size, format_size, 1, 200);
    check(text, parse_percent, format_percent, SHARE_WHOLE / 200000, INT64_MAX);
    check(text, parse_duration, format_duration, USEC_PER_MSEC / 2, 24);
    check(text, parse_duration_with_unit, format_duration, USEC_PER_MSEC / 2, 24);

    int64_t integer = 0;
    (void)parse_integer(text, -5, 5, &integer);
    REQUIRE(integer >= -5 && integer <= 5);
    int signal_number = 1;
    (void)parse_signal(text, &signal_number);
    REQUIRE(signal_number > 0);
    bool flag;
    (void)parse_boolean(text, &flag);
    return 0;
}
