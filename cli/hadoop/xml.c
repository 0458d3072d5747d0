/* Hadoop's XML, read as Hadoop reads it: names are trimmed and values are not, a property with no
 * value is skipped, and XInclude is followed. But only local files are included, and no external
 * entity is loaded. */
#include "base/array.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/format/library.h"
#include "cli/format/output.h"
#include "cli/hadoop/properties.h"

#include <expat.h>
#include <fcntl.h>

enum {
    FILE_BYTES_MAX = 64 * 1024 * 1024,
    INCLUDE_DEPTH_MAX = 10,
    INCLUDES_MAX = 1000,
};

#define EXPAT_FUNCTIONS(F, table)                                                                  \
    F(table, XML_ParserCreate)                                                                     \
    F(table, XML_ParserFree)                                                                       \
    F(table, XML_SetUserData)                                                                      \
    F(table, XML_SetElementHandler)                                                                \
    F(table, XML_SetCharacterDataHandler)                                                          \
    F(table, XML_SetExternalEntityRefHandler)                                                      \
    F(table, XML_SetSkippedEntityHandler)                                                          \
    F(table, XML_Parse)                                                                            \
    F(table, XML_StopParser)                                                                       \
    F(table, XML_GetErrorCode)                                                                     \
    F(table, XML_ErrorString)                                                                      \
    F(table, XML_GetCurrentLineNumber)
/* A new expat deprecates XML_GetCurrentLineNumber() for a function that an older one lacks. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
DEFINE_LIBRARY(expat, EXPAT_FUNCTIONS);
#pragma GCC diagnostic pop

struct document {
    struct properties *properties;
    const char *path;
    int include_depth;
    int *n_includes;
    XML_Parser parser;
    bool has_failed;

    int depth;
    int skip_depth;           /* of an element whose content is ignored, or 0 */
    const char *missing_file; /* of the open include, until a fallback is seen */
    bool in_property;
    struct property property;
    char *text; /* since the last start tag */
    size_t text_length;
    size_t text_capacity;
};

static bool parse_file(struct document *document, const char *text, size_t size);

static unsigned long current_line(const struct document *document) {
    return expat.XML_GetCurrentLineNumber(document->parser);
}

/* `cause` is NULL if it has been printed. */
static void fail(struct document *document, const char *cause) {
    if (cause && !document->has_failed)
        (void)print_failure("%s:%lu: %s", document->path, current_line(document), cause);
    document->has_failed = true;
    (void)expat.XML_StopParser(document->parser, XML_FALSE);
}

static const char *local_name(const char *element) {
    const char *colon = strrchr(element, ':');
    return colon ? colon + 1 : element;
}

static const char *attribute(const char **attributes, const char *name) {
    for (; *attributes; attributes += 2)
        if (text_equal(attributes[0], name))
            return attributes[1];
    return NULL;
}

static void set_field(struct property *property, const char *field, const char *text) {
    if (!text)
        return;
    if (text_equal(field, "name"))
        property->name = trimmed(text);
    else if (text_equal(field, "value") && *text)
        property->value = scratch_format("%s", text);
    else if (text_equal(field, "final"))
        property->is_final = text_equal(text, "true");
}

static void begin_property(struct document *document, const char **attributes) {
    static const char *const fields[] = {"name", "value", "final"};
    if (document->in_property)
        fail(document, "a <property> begins inside another; close the first");
    document->in_property = true;
    document->property = (struct property){.file = document->path, .line = current_line(document)};
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        set_field(&document->property, fields[i], attribute(attributes, fields[i]));
}

static void end_property(struct document *document) {
    const struct property *property = &document->property;
    document->in_property = false;
    if (property->value && property->name)
        properties_put(document->properties, property);
    else if (property->value)
        print_note("%s:%lu: dropped a property that has no <name>", property->file, property->line);
}

/* NULL for an address that is not of a local file. */
static const char *included_path(const struct document *document, const char *href) {
    if (text_after(href, "file:"))
        href += strlen(text_after(href, "file:///") ? "file://" : "file:");
    if (strstr(href, "://") || text_after(href, "//"))
        return NULL;
    const char *slash = strrchr(document->path, '/');
    const int directory_length = slash && *href != '/' ? (int)(slash - document->path) + 1 : 0;
    return scratch_format("%.*s%s", directory_length, document->path, href);
}

static void include(struct document *document, const char *href) {
    struct document inner = {
        .properties = document->properties,
        .path = href ? included_path(document, href) : NULL,
        .include_depth = document->include_depth + 1,
        .n_includes = document->n_includes,
    };
    if (!inner.path) {
        fail(document, "only local files are included; fetch the file, and put its path in href");
        return;
    }
    if (inner.include_depth > INCLUDE_DEPTH_MAX || ++*document->n_includes > INCLUDES_MAX) {
        fail(document, "there are too many includes; look for a file that includes itself");
        return;
    }
    AUTO_FREE char *text = NULL;
    size_t size;
    const int r = file_read(AT_FDCWD, inner.path, FILE_BYTES_MAX, &text, &size);
    if (r < 0)
        document->missing_file = scratch_format("cannot include %s: %s", inner.path, strerror(-r));
    else if (parse_file(&inner, text, size))
        document->skip_depth = document->depth;
    else
        fail(document, NULL);
}

static void on_start(void *userdata, const char *element, const char **attributes) {
    struct document *document = userdata;
    const char *name = local_name(element);
    document->depth++;
    document->text_length = 0;
    if (document->skip_depth > 0)
        return;

    if (document->depth == 1 && document->include_depth == 0 && !text_equal(name, "configuration"))
        fail(document, scratch_format("this is a file of <%s>, not a Hadoop <configuration> such "
                                      "as capacity-scheduler.xml",
                                      element));
    else if (text_equal(name, "property"))
        begin_property(document, attributes);
    else if (text_equal(name, "include"))
        include(document, attribute(attributes, "href"));
    else if (text_equal(name, "fallback"))
        document->missing_file = NULL;
    else if (!document->in_property && !text_equal(name, "configuration"))
        print_note("%s:%lu: dropped <%s>, which is no <property>", document->path,
                   current_line(document), element);
}

static void on_text(void *userdata, const char *text, int length) {
    struct document *document = userdata;
    if (ARRAY_RESERVE(document->text, document->text_capacity,
                      document->text_length + (size_t)length + 1) < 0) {
        fail(document, strerror(ENOMEM));
        return;
    }
    *(char *)mempcpy(document->text + document->text_length, text, (size_t)length) = '\0';
    document->text_length += (size_t)length;
}

static void on_end(void *userdata, const char *element) {
    struct document *document = userdata;
    const char *name = local_name(element);
    if (document->skip_depth > 0)
        document->skip_depth = document->skip_depth == document->depth ? 0 : document->skip_depth;
    else if (text_equal(name, "include") && document->missing_file)
        fail(document, document->missing_file);
    else if (text_equal(name, "property"))
        end_property(document);
    else if (document->in_property)
        set_field(&document->property, name, document->text_length > 0 ? document->text : "");
    document->depth--;
}

static int on_external_entity(UNUSED XML_Parser parser, UNUSED const char *context,
                              UNUSED const char *base, UNUSED const char *system_id,
                              UNUSED const char *public_id) {
    return XML_STATUS_ERROR;
}

static void on_skipped_entity(void *userdata, const char *name, int is_parameter_entity) {
    if (!is_parameter_entity)
        fail(userdata, scratch_format("the entity &%s; is not defined in this file, and external "
                                      "entities are not loaded; write its text in",
                                      name));
}

static const char *describe_error(enum XML_Error error) {
    if (error == XML_ERROR_EXTERNAL_ENTITY_HANDLING)
        return "external entities are not loaded; write the text in, or use <xi:include>";
    if (error == XML_ERROR_UNKNOWN_ENCODING || error == XML_ERROR_INCORRECT_ENCODING)
        return "the declared encoding cannot be read; save the file as UTF-8 and declare that";
    return scratch_format("this is not well-formed XML: %s", expat.XML_ErrorString(error));
}

static bool parse_file(struct document *document, const char *text, size_t size) {
    XML_Parser parser = must(expat.XML_ParserCreate(NULL));
    document->parser = parser;
    expat.XML_SetUserData(parser, document);
    expat.XML_SetElementHandler(parser, on_start, on_end);
    expat.XML_SetCharacterDataHandler(parser, on_text);
    expat.XML_SetExternalEntityRefHandler(parser, on_external_entity);
    expat.XML_SetSkippedEntityHandler(parser, on_skipped_entity);
    if (expat.XML_Parse(parser, text, (int)size, XML_TRUE) != XML_STATUS_OK)
        fail(document, describe_error(expat.XML_GetErrorCode(parser)));
    expat.XML_ParserFree(parser);
    free(document->text);
    return !document->has_failed;
}

bool properties_read(struct properties *properties, const char *path) {
    AUTO_FREE char *text = NULL;
    size_t size;
    const int r = file_read(AT_FDCWD, path, FILE_BYTES_MAX, &text, &size);
    if (r < 0) {
        (void)print_failure("Cannot read %s: %s.", path, strerror(-r));
        return false;
    }
    int n_includes = 0;
    struct document document = {.properties = properties, .path = path, .n_includes = &n_includes};
    return library_load("libexpat.so.1", expat_functions, ARRAY_SIZE(expat_functions)) &&
           parse_file(&document, text, size);
}
