#pragma once

/* Writes capsched(1), in roff, to standard output. */
void manual_print(void);
