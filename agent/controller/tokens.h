/* Private to the controller: the tokens of the latest submissions, so that a client whose answer
 * was lost can ask again without making a second job. */
#pragma once

#include "base/vocabulary.h"

enum {
    TOKENS_KEPT = 8192
};

struct tokens;

int tokens_new(struct tokens **ret_tokens);
void tokens_free(struct tokens *tokens);

/* Pushes out the oldest. */
void tokens_add(struct tokens *tokens, const char *token, job_id_t job);
void tokens_remove(struct tokens *tokens, const char *token);
/* 0 if it is not known. */
job_id_t tokens_find(const struct tokens *tokens, const char *token);
