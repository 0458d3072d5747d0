#include "model/sample.h"

#define MINUTE_USEC (60 * USEC_PER_SEC)
#define HOUR_USEC (60 * MINUTE_USEC)
#define DAY_USEC (24 * HOUR_USEC)

const struct sample_step sample_steps[SAMPLE_STEP_COUNT] = {
    {10 * USEC_PER_SEC, 30 * MINUTE_USEC}, {MINUTE_USEC, 3 * HOUR_USEC},
    {10 * MINUTE_USEC, 2 * DAY_USEC},      {HOUR_USEC, 14 * DAY_USEC},
    {6 * HOUR_USEC, USEC_NEVER},
};
