/* RC queue pairs for the far end of the tests: the gateway, and the stand-in for a DC target. */
#ifndef RDMA_TESTS_RC_H
#define RDMA_TESTS_RC_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/un.h>

enum {
    RC_PORT = 1,
    RC_GID_INDEX = 1 /* Soft-RoCE's IPv4 address */
};

typedef struct rc_address {
    union ibv_gid gid;
    uint32_t number;
    uint32_t first_packet;
} rc_address;

/* Gives a queue pair in the INIT state, with a completion queue of its own, or NULL. */
struct ibv_qp *rc_create(struct ibv_pd *domain, unsigned access);
rc_address rc_address_of(struct ibv_qp *pair, uint32_t first_packet);
bool rc_connect(struct ibv_qp *pair, uint32_t first_packet, const rc_address *peer);
void rc_destroy(struct ibv_qp *pair);

/* DC connects on the wire. In its place an initiator sends this to the target's local socket, and
 * is answered with an rc_address if the key is right. */
typedef struct dc_greeting {
    uint64_t key;
    rc_address initiator;
} dc_greeting;

struct sockaddr_un dc_socket_of(uint32_t target_number);

#endif
