#include "sched/outside.h"

#include "base/macro.h"

int sched_node_set_outside(UNUSED struct sched *sched, UNUSED struct sched_node *node,
                           UNUSED const struct outside_use *use) {
    return 0;
}

size_t sched_node_outside_orders(UNUSED const struct sched_node *node,
                                 const struct outside_order **ret_orders) {
    *ret_orders = NULL;
    return 0;
}

const struct outside_use *sched_node_outside(UNUSED const struct sched_node *node) {
    static const struct outside_use none;
    return &none;
}
