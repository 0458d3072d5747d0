#include "agent/controller/tokens.h"

#include "base/hash.h"

#include <errno.h>
#include <stdlib.h>

/* Only the hash is kept: tokens are random, and 64 bits do not collide among so few. */
struct entry {
    struct hash_link by_token;
    job_id_t job; /* 0 while unused */
};

struct tokens {
    struct hash_table table;
    size_t next;
    struct entry ring[TOKENS_KEPT];
};

int tokens_new(struct tokens **ret_tokens) {
    *ret_tokens = calloc(1, sizeof(struct tokens));
    return *ret_tokens ? 0 : -ENOMEM;
}

void tokens_free(struct tokens *tokens) {
    if (tokens)
        hash_clear(&tokens->table);
    free(tokens);
}

static struct entry *find(const struct tokens *tokens, const char *token) {
    return HASH_ENTRY(hash_find(&tokens->table, hash_string(token), NULL), struct entry, by_token);
}

static void drop(struct tokens *tokens, struct entry *entry) {
    if (!entry || entry->job == 0)
        return;
    hash_remove(&tokens->table, &entry->by_token);
    entry->job = 0;
}

void tokens_add(struct tokens *tokens, const char *token, job_id_t job) {
    struct entry *entry = &tokens->ring[tokens->next];
    tokens->next = (tokens->next + 1) % TOKENS_KEPT;
    drop(tokens, entry);
    entry->job = job;
    hash_insert(&tokens->table, &entry->by_token, hash_string(token));
}

void tokens_remove(struct tokens *tokens, const char *token) {
    drop(tokens, find(tokens, token));
}

job_id_t tokens_find(const struct tokens *tokens, const char *token) {
    const struct entry *entry = find(tokens, token);
    return entry ? entry->job : 0;
}
