/* A stand-in libmlx5.so.1, as Soft-RoCE has no DC transport. It replaces one step: how an initiator
 * reaches a DC target. Each initiator gets a real RC queue pair in the target's protection domain,
 * so keys, data and revocation all go through the kernel. It is as strict as mlx5 about how a
 * target is made. */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rc.h"

enum {
    MOST_INITIATORS = 64
};

typedef struct target {
    struct ibv_qp visible;
    uint64_t key;
    unsigned access;
    pthread_t thread;
    /* The thread's own: the listener, then each initiator's socket and queue pair. */
    struct pollfd sockets[1 + MOST_INITIATORS];
    struct ibv_qp *pairs[1 + MOST_INITIATORS];
} target;

/* This library takes over two names of libibverbs, for targets only. */
static void *real(const char *name)
{
    return dlsym(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), name);
}

static void dismiss(target *self, size_t i)
{
    rc_destroy(self->pairs[i]);
    close(self->sockets[i].fd);
    self->pairs[i] = NULL;
    self->sockets[i].fd = -1;
}

static bool greet(target *self, size_t i)
{
    dc_greeting greeting;
    int fd = self->sockets[i].fd;
    if (recv(fd, &greeting, sizeof greeting, MSG_WAITALL) != sizeof greeting ||
        greeting.key != self->key)
        return false;
    self->pairs[i] = rc_create(self->visible.pd, self->access);
    if (!self->pairs[i] || !rc_connect(self->pairs[i], 0, &greeting.initiator))
        return false;
    rc_address answer = rc_address_of(self->pairs[i], 0);
    return send(fd, &answer, sizeof answer, MSG_NOSIGNAL) == sizeof answer;
}

static bool admit(target *self)
{
    int fd = accept4(self->sockets[0].fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return false;
    for (size_t i = 1; i <= MOST_INITIATORS; i++) {
        if (self->sockets[i].fd < 0) {
            self->sockets[i] = (struct pollfd){.fd = fd, .events = POLLIN};
            if (!greet(self, i))
                dismiss(self, i);
            return true;
        }
    }
    close(fd);
    return true;
}

static void *respond(void *argument)
{
    target *self = argument;
    do {
        poll(self->sockets, 1 + MOST_INITIATORS, -1);
        for (size_t i = 1; i <= MOST_INITIATORS; i++) {
            if (self->sockets[i].revents)
                dismiss(self, i);
        }
    } while (!self->sockets[0].revents || admit(self));
    for (size_t i = 1; i <= MOST_INITIATORS; i++) {
        if (self->sockets[i].fd >= 0)
            dismiss(self, i);
    }
    return NULL;
}

static int start(target *self)
{
    static atomic_uint count;
    uint32_t number = 0x800000 | ((uint32_t)getpid() & 0x7ff) << 12 | (count++ & 0xfff);
    struct sockaddr_un address = dc_socket_of(number);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(fd, MOST_INITIATORS) != 0) {
        close(fd);
        return EIO;
    }
    for (size_t i = 0; i <= MOST_INITIATORS; i++)
        self->sockets[i] = (struct pollfd){.fd = i == 0 ? fd : -1, .events = POLLIN};
    self->visible.qp_num = number;
    self->visible.state = IBV_QPS_RTR;
    return pthread_create(&self->thread, NULL, respond, self);
}

bool mlx5dv_is_supported(struct ibv_device *device)
{
    return device != NULL;
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *qp_attr,
                                struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
    if (qp_attr->qp_type != IBV_QPT_DRIVER || !(qp_attr->comp_mask & IBV_QP_INIT_ATTR_PD) ||
        !qp_attr->srq || !qp_attr->recv_cq ||
        mlx5_qp_attr->comp_mask != MLX5DV_QP_INIT_ATTR_MASK_DC ||
        mlx5_qp_attr->dc_init_attr.dc_type != MLX5DV_DCTYPE_DCT) {
        errno = EINVAL;
        return NULL;
    }
    target *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->visible =
        (struct ibv_qp){.context = context, .pd = qp_attr->pd, .qp_type = IBV_QPT_DRIVER};
    self->key = mlx5_qp_attr->dc_init_attr.dct_access_key;
    return &self->visible;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    if (qp->qp_type != IBV_QPT_DRIVER)
        return ((__typeof__(&ibv_modify_qp))real("ibv_modify_qp"))(qp, attr, attr_mask);
    target *self = (target *)qp;
    if (qp->state == IBV_QPS_RESET && attr->qp_state == IBV_QPS_INIT && attr->port_num == RC_PORT &&
        attr_mask == (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)) {
        self->access = attr->qp_access_flags;
        qp->state = IBV_QPS_INIT;
        return 0;
    }
    if (qp->state == IBV_QPS_INIT && attr->qp_state == IBV_QPS_RTR && attr->ah_attr.is_global &&
        attr->path_mtu == IBV_MTU_4096 &&
        attr_mask == (IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU))
        return start(self);
    return EINVAL;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    if (qp->qp_type != IBV_QPT_DRIVER)
        return ((__typeof__(&ibv_destroy_qp))real("ibv_destroy_qp"))(qp);
    target *self = (target *)qp;
    if (qp->state == IBV_QPS_RTR) {
        shutdown(self->sockets[0].fd, SHUT_RDWR);
        pthread_join(self->thread, NULL);
        close(self->sockets[0].fd);
    }
    free(self);
    return 0;
}
