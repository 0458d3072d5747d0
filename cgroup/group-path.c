/* Apart from group.c, so that the keeper can use process-tree.h without linking libcgroup. */
#include "cgroup/group.h"

#include <stdarg.h>
#include <stdio.h>

struct group_path group_path_format(const char *format, ...) {
    struct group_path path;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(path.text, sizeof(path.text), format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof(path.text))
        path.text[0] = '\0';
    return path;
}
