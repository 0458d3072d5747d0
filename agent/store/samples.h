/* Sums the stored samples for a chart. A failure to read stays on the reader. */
#pragma once

#include "agent/store/reader.h"
#include "model/chart.h"

/* Offers the queues that have samples on the axis. */
int store_offer_sampled_queues(struct store_reader *reader, const struct chart_axis *axis,
                               struct chart *chart);
/* Adds one queue's samples that started before that moment. */
void store_sum_samples(struct store_reader *reader, const struct chart_axis *axis, const char *path,
                       usec_t started_before, struct chart *chart);
