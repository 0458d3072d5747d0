/* Whether a logout costs the user's tasks their shared memory. */
#pragma once

/* What is wrong and how to mend it. NULL if all is well, or if no logind answers. */
const char *logind_advice(void);
