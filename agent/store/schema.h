#pragma once

#include <sqlite3.h>

/* Checks that the database is ours and not from a later version, and only then changes it: WAL
 * mode, and the migrations that it lacks. Logs its failures. */
int schema_prepare(sqlite3 *db, const char *path);
