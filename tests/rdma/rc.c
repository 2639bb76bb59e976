#include "rc.h"

#include <stdio.h>
#include <sys/socket.h>

struct ibv_qp *rc_create(struct ibv_pd *domain, unsigned access)
{
    struct ibv_cq *completions = ibv_create_cq(domain->context, 4, NULL, NULL, 0);
    if (!completions)
        return NULL;
    struct ibv_qp_init_attr shape = {
        .send_cq = completions,
        .recv_cq = completions,
        .cap = {.max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC};
    struct ibv_qp *pair = ibv_create_qp(domain, &shape);
    if (!pair) {
        ibv_destroy_cq(completions);
        return NULL;
    }
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_INIT, .qp_access_flags = access, .port_num = RC_PORT};
    if (ibv_modify_qp(pair, &state,
                      IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_PKEY_INDEX) == 0)
        return pair;
    rc_destroy(pair);
    return NULL;
}

rc_address rc_address_of(struct ibv_qp *pair, uint32_t first_packet)
{
    rc_address address = {.number = pair->qp_num, .first_packet = first_packet};
    ibv_query_gid(pair->context, RC_PORT, RC_GID_INDEX, &address.gid);
    return address;
}

bool rc_connect(struct ibv_qp *pair, uint32_t first_packet, const rc_address *peer)
{
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_4096,
        .rq_psn = peer->first_packet,
        .sq_psn = first_packet,
        .dest_qp_num = peer->number,
        .ah_attr = {.grh = {.dgid = peer->gid, .sgid_index = RC_GID_INDEX, .hop_limit = 1},
                    .is_global = 1,
                    .port_num = RC_PORT},
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .timeout = 16, /* 0.27 s, for a guest on a busy host */
        .retry_cnt = 6};
    if (ibv_modify_qp(pair, &state,
                      IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) != 0)
        return false;
    state.qp_state = IBV_QPS_RTS;
    return ibv_modify_qp(pair, &state,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
                             IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY) == 0;
}

void rc_destroy(struct ibv_qp *pair)
{
    if (!pair)
        return;
    struct ibv_cq *completions = pair->send_cq;
    ibv_destroy_qp(pair);
    ibv_destroy_cq(completions);
}

struct sockaddr_un dc_socket_of(uint32_t target_number)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "dc-target-%x", target_number);
    return address;
}
