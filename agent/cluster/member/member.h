/* The node's side of a cluster: it carries out the orders in its inbox, and reports on them and on
 * itself. It starts and thaws nothing until it has read its whole inbox in the present session. */
#pragma once

#include "agent/cluster/member/cached-launch.h"
#include "agent/cluster/rpc/attached-job.h"
#include "agent/cluster/session/outbox.h"
#include "agent/cluster/session/wire.h"
#include "agent/node/node.h"

struct member {
    const struct context *context;
    struct node *node;
    struct session *session;
    struct attached_jobs *attached_jobs;
    struct cached_launches cached_launches;
    struct profile profile;

    bool is_synced;
    int64_t lost_revision; /* fenced orders from before it are void */
    struct hash_table assignments;
    struct hash_table assignments_by_name;
    struct list due; /* assignments to review */
    int recovery_error;

    sd_event_source *shares_timer;
    sd_event_source *usage_timer;
    sd_event_source *fence_timer;
    size_t usage_position; /* among the assignments, where the last report was cut short */
    bool has_sent_usage;
};

/* Pairs an order in the inbox with the attempt on the node. Either may be missing. */
struct assignment {
    struct hash_link by_id;
    struct hash_link by_name;
    struct list due_link;
    struct expected_end expected_end;
    char name[ORDER_NAME_SIZE]; /* its order's key; empty if it has none */
    json_t *terms;              /* NULL while its order is the one from the node's record */
    struct order order;
    struct report report;
    bool is_on_node;
    bool is_revoked; /* it is being killed, and no order can have it back */
};

/* Makes the node. Logs its failures. */
int member_init(struct member *member, struct session *session, struct attached_jobs *attached_jobs,
                job_id_t last_own_job);
void member_clear(struct member *member);
int member_check_config(const struct member *member, const struct config *config,
                        struct config_report *report);
void member_reconfigure(struct member *member);
/* Tells the leader if the configuration's files are refused, or no longer are. */
void member_review_refusal(struct member *member);

/* Allocated. */
char *member_describe(const struct member *member);
/* What has changed in the inbox; see mirror.h. */
void member_receive(struct member *member, const struct etcd_pair *pairs, size_t n_pairs,
                    bool is_first);
/* The session's fence has moved; or it has ended. */
void member_renew(struct member *member);
void member_leave(struct member *member);

/* assignment.c */

extern const struct node_events assignment_events;
/* For the cached launches and the attached jobs, with the member as `userdata`. */
void assignments_review_job(void *userdata, job_id_t job);
/* An order has come, changed or gone. Its assignment is then due. */
int assignment_take_order(struct member *member, const char *name, const struct etcd_pair *pair);
/* Each is due, and has no order until it is taken again. */
void assignments_unbind(struct member *member);
/* Kills those that are due and have no order. */
void assignments_revoke_due(struct member *member);
/* Gives the node the orders of the rest. */
void assignments_review_due(struct member *member);
void assignments_report_all(struct member *member);
void assignments_free(struct member *member);

/* member.c, for assignment.c */

void member_note_bookings(struct member *member);
void member_on_status_changed(void *userdata);

/* shares.c: gives each queue, in the kernel, what its guaranteed tasks on this node have
 * booked. */
int member_set_shares(const struct member *member);
