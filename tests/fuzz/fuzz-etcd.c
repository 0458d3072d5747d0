/* Whatever comes from the network is refused or is a sound message, and base64 loses nothing. */
#include "agent/etcd/buffer.h"
#include "agent/etcd/message.h"
#include "tests/fuzz/fuzz.h"

static void check_message(const struct etcd_message *message, size_t input_size) {
    REQUIRE(message->lease_ttl >= 0);
    REQUIRE(memchr(message->cause, '\0', sizeof(message->cause)));
    REQUIRE(message->code == ETCD_OK || message->pairs.count == 0);
    size_t n_bytes = 0;
    for (size_t i = 0; i < message->pairs.count; i++) {
        const struct etcd_pair *pair = &message->pairs.items[i];
        n_bytes += strlen(pair->key) + (pair->value ? strlen(pair->value) : 0);
        if (i + 1 == message->pairs.count)
            REQUIRE(pair->key[message->pairs.last_key_size] == '\0');
    }
    REQUIRE(n_bytes < input_size);
}

static void check_base64(const uint8_t *data, size_t size) {
    struct etcd_buffer quoted = {0};
    etcd_buffer_add_base64(&quoted, "", data, size);
    AUTO_FREE char *decoded = malloc(size + 2);
    REQUIRE(decoded && !quoted.out_of_memory);
    REQUIRE(etcd_base64_decode(quoted.data + 1, quoted.size - 2, decoded) == (ssize_t)size);
    REQUIRE(memcmp(decoded, data, size) == 0);
    etcd_buffer_clear(&quoted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct etcd_message message;
    const int r = etcd_message_parse((const char *)data, size, &message);
    REQUIRE(r == 0 || r == -EBADMSG);
    if (r == 0)
        check_message(&message, size);
    etcd_pairs_drop_through(&message.pairs, message.revision - (message.revision > 0));
    etcd_pairs_clear(&message.pairs);
    check_base64(data, size);
    return 0;
}
