#include "sched/internal.h"

static bool timer_before(const struct tree_link *a_link, const struct tree_link *b_link) {
    const struct timer *a = CONTAINER_OF(a_link, struct timer, link);
    const struct timer *b = CONTAINER_OF(b_link, struct timer, link);
    if (a->moment != b->moment)
        return a->moment < b->moment;
    return a->kind != b->kind ? a->kind < b->kind : a->serial < b->serial;
}

void timer_move(struct sched *sched, struct timer *timer, usec_t moment) {
    if (timer_is_set(sched, timer))
        tree_remove(&sched->timers, &timer->link);
    timer->moment = moment;
    if (moment == USEC_NEVER)
        return;
    timer->serial = ++sched->serial;
    tree_insert(&sched->timers, &timer->link, timer_before);
}
