#include "cli/verbs/efficiency.h"

#include "cli/format/output.h"
#include "cli/format/values.h"

static bool add(struct figure *figure, const json_t *attempt, const char *key) {
    if (!json_member(attempt, key))
        return false;
    *figure = (struct figure){figure->value + member_number(attempt, key), true};
    return true;
}

static bool raise_to(struct figure *figure, const json_t *attempt, const char *key) {
    const double value = member_number(attempt, key);
    if (!json_member(attempt, key) || (figure->is_known && value <= figure->value))
        return false;
    *figure = (struct figure){value, true};
    return true;
}

void efficiency_add(struct efficiency *efficiency, const json_t *attempt) {
    const json_t *booked = json_member(attempt, "resources");
    if (add(&efficiency->cpu_seconds, attempt, "cpu_seconds"))
        efficiency->booked_cpu_seconds += member_number(booked, "cpus") * worked_seconds(attempt);
    if (raise_to(&efficiency->peak_memory, attempt, "peak_memory"))
        efficiency->booked_at_peak = member_number(booked, "memory");
    if (raise_to(&efficiency->peak_without_cache, attempt, "peak_memory_without_cache"))
        efficiency->booked_at_peak_without_cache = member_number(booked, "memory");
    (void)raise_to(&efficiency->peak_vmem, attempt, "peak_vmem");
    if (!json_member(attempt, "ended"))
        (void)add(&efficiency->memory, attempt, "memory");
    (void)add(&efficiency->read_bytes, attempt, "read_bytes");
    (void)add(&efficiency->written_bytes, attempt, "written_bytes");
    (void)add(&efficiency->cpu_wait_seconds, attempt, "cpu_wait_seconds");
    (void)add(&efficiency->disk_wait_seconds, attempt, "disk_wait_seconds");
    efficiency->attempts++;
}

typedef const char *formatter(double value);

static const char *show_figure(struct figure figure, formatter *format) {
    return figure.is_known ? format(figure.value) : UNKNOWN;
}

static const char *compared(struct figure figure, double booked, formatter *format) {
    if (!figure.is_known || booked <= 0)
        return show_figure(figure, format);
    return scratch_format("%s, %.0f%% of the %s requested", format(figure.value),
                          100 * figure.value / booked, format(booked));
}

void efficiency_print(const struct efficiency *efficiency) {
    print_field("CPU time",
                compared(efficiency->cpu_seconds, efficiency->booked_cpu_seconds, show_seconds));
    if (efficiency->memory.is_known)
        print_field("Memory now", show_size(efficiency->memory.value));
    print_field("Peak memory",
                compared(efficiency->peak_memory, efficiency->booked_at_peak, show_size));
    print_field("  without cache",
                scratch_format("%s%s",
                               compared(efficiency->peak_without_cache,
                                        efficiency->booked_at_peak_without_cache, show_size),
                               efficiency->peak_without_cache.is_known ? " (a lower bound)" : ""));
    print_field("Peak vmem", show_figure(efficiency->peak_vmem, show_size));
    print_field("Disk read", show_figure(efficiency->read_bytes, show_size));
    print_field("Disk written", show_figure(efficiency->written_bytes, show_size));
    print_field("Waited for CPU", show_figure(efficiency->cpu_wait_seconds, show_seconds));
    print_field("Waited for disk", show_figure(efficiency->disk_wait_seconds, show_seconds));
}
