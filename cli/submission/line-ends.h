/* No shell understands the line ends of other systems, but a script's copy can be converted. */
#pragma once

/* Ends each line with LF alone. In a script that has such lines already, carriage returns that may
 * be data stay: those in a here-document, and those in a payload after the last command. */
void line_ends_convert(char *script);
