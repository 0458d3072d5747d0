#include "agent/controller/growth.h"

#include "agent/controller/dispatch.h"
#include "agent/controller/host.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/text.h"

void growth_take(struct controller *controller, struct attempt *attempt) {
    struct sched_run_state state;
    sched_run_get_state(attempt->run, &state);
    struct attempt_booking *booking = &attempt->order.booking;
    const int64_t step_bytes =
        state.booked.amount[RESOURCE_MEMORY] - booking->resources.amount[RESOURCE_MEMORY];
    if (step_bytes == 0)
        return;
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(EVENT_TASK_GROWN, &fields, "The memory of %s of %s grows to %s%s.",
              attempt_label(attempt).text, fields.user,
              format_size(state.booked.amount[RESOURCE_MEMORY]).text,
              state.borrowed && !booking->borrowed
                  ? ", which passes its queue's guarantee, so it is now borrowed"
                  : "");
    attempt->unbooked_kib_seconds +=
        mul_div(step_bytes / KIB, now_monotonic() - attempt->order.placed, USEC_PER_SEC);
    booking->resources = state.booked;
    attempt_set_borrowed(controller, attempt, state.borrowed);
    dispatch_soon(controller);
}

static void stop_for_memory(struct controller *controller, struct attempt *attempt,
                            struct sched_growth growth) {
    const bool is_requeued = growth.verdict == GROWTH_REQUEUE && job_is_requeueable(attempt->job);
    const struct formatted booked =
        format_size(attempt->order.booking.resources.amount[RESOURCE_MEMORY]);
    const struct formatted next = format_size((growth.memory_bytes + MIB - 1) / MIB * MIB);
    free(attempt->message);
    if (growth.verdict == GROWTH_NEVER)
        attempt->message = text_format(
            "Out of memory: the task needed more than %s, which is the most that its node and the "
            "limits of its queue and user allow.",
            booked.text);
    else
        attempt->message = text_format(
            "Out of memory: the task needed more than %s, and there was no room for it to grow. "
            "%s %s%s",
            booked.text,
            is_requeued ? "It starts again when there is" : "Ask for more, such as --mem",
            next.text, is_requeued ? " for it." : ".");
    attempt->restart_memory_bytes = is_requeued ? growth.memory_bytes : -1;
    const usec_t now = now_monotonic();
    sched_run_stopping(controller->sched, attempt->run, now);
    attempt_order_stop(controller, attempt, END_OUT_OF_MEMORY, now);
    dispatch_soon(controller);
}

void growth_consider(struct controller *controller, struct attempt *attempt, int64_t needed_bytes) {
    const int64_t booked_bytes = attempt->order.booking.resources.amount[RESOURCE_MEMORY];
    struct sched_growth growth;
    /* The node asks again, so a refusal for now or a failure needs nothing more. */
    if (!attempt->run || !attempt->order.is_elastic || !controller->has_recovered ||
        !memory_is_tight(needed_bytes, booked_bytes) ||
        sched_run_grow(controller->sched, attempt->run, needed_bytes, &growth) < 0 ||
        growth.verdict == GROWTH_SOON)
        return;
    if (growth.verdict == GROWTH_GRANTED)
        growth_take(controller, attempt);
    else if (attempt->stopping == END_NONE)
        stop_for_memory(controller, attempt, growth);
    else /* it cannot use the rest of its grace */
        attempt_order_stop(controller, attempt, attempt->stopping, now_monotonic());
}

int64_t growth_restart_memory(const struct controller *controller, const struct attempt *attempt,
                              const struct attempt_outcome *outcome) {
    const int64_t booked_bytes = attempt->order.booking.resources.amount[RESOURCE_MEMORY];
    if (!attempt->run || !attempt->order.is_elastic || outcome->reason != END_OUT_OF_MEMORY ||
        !job_is_requeueable(attempt->job))
        return 0;
    if (attempt->restart_memory_bytes != 0)
        return MAX(attempt->restart_memory_bytes, 0);
    /* The last agent has stopped it, or it has outrun its node and the kernel has. */
    const int64_t peak_bytes = outcome->usage.peak_memory_bytes;
    return memory_is_tight(peak_bytes, booked_bytes)
               ? sched_run_restart_memory(controller->sched, attempt->run,
                                          MAX(peak_bytes, booked_bytes + 1))
               : 0;
}
