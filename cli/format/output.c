#include "cli/format/output.h"

#include "base/array.h"
#include "base/text.h"

#include <fcntl.h>
#include <langinfo.h>
#include <limits.h>
#include <locale.h>
#include <sys/ioctl.h>
#include <termios.h>

enum {
    TERMINAL_WIDTH_DEFAULT = 80,
};

static _Thread_local struct {
    char **strings;
    size_t count;
    size_t capacity;
} scratch;

static struct {
    FILE *stream; /* NULL unless notes are held */
    char *text;
    size_t size;
} held;

static const char *program = "capsched";

void output_set_program(const char *name) {
    program = name;
}

void *must(void *allocated) {
    if (!allocated) {
        (void)fputs("capsched: Out of memory.\n", stderr);
        _exit(EXIT_FAILURE);
    }
    return allocated;
}

static void *must_allocate(size_t size) {
    return must(malloc(size));
}

/* A closed standard stream's number would go to the next file opened, such as the agent's socket.
 * So it gets /dev/null, opened for the opposite direction, so that using it still fails. */
static void fill_closed_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) >= 0)
            continue;
        const int placeholder_fd = open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
        if (placeholder_fd < 0)
            _exit(EXIT_FAILURE);
    }
}

void output_begin(void) {
    fill_closed_streams();
    json_set_alloc_funcs(must_allocate, free);
}

int output_end(int status) {
    errno = 0;
    if (fflush(stdout) != 0 || ferror(stdout)) {
        print_note("Cannot write to standard output%s%s.", errno ? ": " : "",
                   errno ? strerror(errno) : "");
        if (status == EXIT_SUCCESS)
            status = EXIT_FAILURE;
    }
    scratch_release(0);
    return status;
}

char *scratch_keep(char *allocated) {
    if (ARRAY_RESERVE(scratch.strings, scratch.capacity, scratch.count + 1) < 0)
        (void)must(NULL);
    return scratch.strings[scratch.count++] = must(allocated);
}

char *scratch_vformat(const char *format, va_list arguments) {
    return scratch_keep(text_vformat(format, arguments));
}

char *scratch_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = scratch_vformat(format, arguments);
    va_end(arguments);
    return text;
}

size_t scratch_mark(void) {
    return scratch.count;
}

void scratch_release(size_t mark) {
    while (scratch.count > mark)
        free(scratch.strings[--scratch.count]);
    if (mark == 0) {
        free(MOVE(scratch.strings));
        scratch.capacity = 0;
    }
}

static bool is_raw(int fd) {
    struct termios modes;
    return tcgetattr(fd, &modes) == 0 && !(modes.c_oflag & OPOST);
}

void print_status_line(const char *text) {
    static bool is_on_screen;
    if (text || is_on_screen)
        (void)fprintf(stderr, "\r%.*s\033[K", terminal_width(STDERR_FILENO) - 1, text ? text : "");
    is_on_screen = text != NULL;
}

__attribute__((format(printf, 2, 0))) static void print_escaped(FILE *stream, const char *format,
                                                                va_list arguments) {
    const size_t mark = scratch_mark();
    const char *escaped = scratch_keep(text_escape(scratch_vformat(format, arguments)));
    /* Keeps the order where both streams go to one place. */
    if (stream == stderr) {
        (void)fflush(stdout);
        print_status_line(NULL);
    }
    /* A terminal that a task has made raw does not return to the margin by itself. */
    (void)fprintf(stream == stderr && held.stream ? held.stream : stream, "%s%s%s\n",
                  stream == stderr ? scratch_format("%s: ", program) : "", escaped,
                  stream == stderr && is_raw(STDERR_FILENO) ? "\r" : "");
    scratch_release(mark);
}

void print_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_escaped(stdout, format, arguments);
    va_end(arguments);
}

void print_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_escaped(stderr, format, arguments);
    va_end(arguments);
}

int print_failure(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_escaped(stderr, format, arguments);
    va_end(arguments);
    return EXIT_FAILURE;
}

void notes_hold(void) {
    held.stream = must(open_memstream(&held.text, &held.size));
}

void notes_release(bool prints) {
    if (held.stream && fclose(MOVE(held.stream)) == 0 && prints)
        (void)fputs(held.text, stderr);
    free(MOVE(held.text));
}

int print_json(const json_t *value) {
    (void)json_print(stdout, value);
    return EXIT_SUCCESS;
}

void print_wrapped(const char *text, int column, int width) {
    AUTO_FREE char *escaped = must(text_escape(text));
    const size_t max_length = (size_t)MAX(width - column, 1);
    const char *line = escaped;
    while (strlen(line) > max_length) {
        const char *space = memrchr(line, ' ', max_length + 1);
        if (!space)
            space = strchr(line, ' ');
        if (!space)
            break;
        printf("%.*s\n%*s", (int)(space - line), line, column, "");
        line = space + 1;
    }
    puts(line);
}

int terminal_width(int fd) {
    struct winsize size;
    if (ioctl(fd, TIOCGWINSZ, &size) < 0)
        return 0;
    return size.ws_col > 0 ? size.ws_col : TERMINAL_WIDTH_DEFAULT;
}

int prose_width(void) {
    const int width = terminal_width(STDOUT_FILENO);
    return width > 0 ? width : INT_MAX;
}

bool output_has_color(void) {
    const char *no_color = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return !(no_color && *no_color) && terminal && !text_equal(terminal, "dumb") &&
           isatty(STDOUT_FILENO);
}

/* The locale is loaded on first need, so that submit and run, which never need it, start faster. */
bool output_has_unicode(void) {
    static bool is_loaded;
    if (!is_loaded)
        (void)setlocale(LC_CTYPE, "");
    is_loaded = true;
    return text_equal(nl_langinfo(CODESET), "UTF-8");
}
