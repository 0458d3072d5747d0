#pragma once

#include "config/reader.h"

/* Warns of the users and groups in the reader's sections that the name service does not know. */
void reader_check_people(struct reader *reader);
