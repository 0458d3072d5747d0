#include "model/order.h"

#include "base/macro.h"
#include "model/requeue.h"

#include <assert.h>
#include <stdio.h>

void order_stop(struct order *order, enum end_reason reason, int signal, usec_t kill_at,
                const char *cause) {
    assert(reason != END_NONE);
    struct stop *stop = &order->stop;
    if (stop->reason == END_NONE)
        *stop = (struct stop){.signal = signal, .kill_at = kill_at};
    if (stop_overrides(reason, stop->reason)) {
        stop->reason = reason;
        (void)snprintf(stop->cause, sizeof(stop->cause), "%s", cause ? cause : "");
    }
    stop->kill_at = MIN(stop->kill_at, kill_at);
    order->frozen = false;
}

void order_pardon(struct order *order) {
    if (order->stop.reason == END_RECLAIMED)
        order->stop = STOP_NONE;
}

void order_add_signal(struct order *order, int signal, enum signal_target target) {
    order->signals.latest[order->signals.count++ % SIGNALS_KEPT] =
        signal + (int)target * SIGNAL_TARGET_UNIT;
}
