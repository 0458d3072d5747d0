#pragma once

#include "agent/etcd/buffer.h"
#include "agent/etcd/etcd.h"

void etcd_txn_encode(const struct etcd_txn *txn, struct etcd_buffer *body);
bool etcd_txn_is_read_only(const struct etcd_txn *txn);
