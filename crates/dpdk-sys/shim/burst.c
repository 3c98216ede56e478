// The data path: DPDK's inline functions, a burst at a time.
#include <pthread.h>

#include "shim.h"

static pthread_key_t lcore_key;
static pthread_once_t lcore_key_once = PTHREAD_ONCE_INIT;

static void release_lcore(void *unused __rte_unused) { rte_thread_unregister(); }

static void create_lcore_key(void) { pthread_key_create(&lcore_key, release_lcore); }

static __rte_noinline void claim_lcore(void) {
    pthread_once(&lcore_key_once, create_lcore_key);
    if (pthread_getspecific(lcore_key)) return;
    pthread_setspecific(lcore_key, &lcore_key);
    // With no lcore left, the thread goes to the pool's shared ring: slower, and still right.
    rte_thread_register();
}

// Only a thread with an lcore number has a mempool cache.
static inline void ensure_lcore(void) {
    if (unlikely(rte_lcore_id() == LCORE_ID_ANY)) claim_lcore();
}

// Frames straight from a driver have one owner, and can nearly always go back in one step.
static __rte_noinline void release(struct rte_mempool *pool, struct rte_mbuf **mbufs, uint16_t count) {
    for (uint16_t i = 0; i < count; i++)
        if (unlikely(mbufs[i]->pool != pool || mbufs[i]->nb_segs != 1 || !RTE_MBUF_DIRECT(mbufs[i])))
            return rte_pktmbuf_free_bulk(mbufs, count);
    rte_mempool_put_bulk(pool, (void **)mbufs, count);
}

uint16_t rondo_receive(const struct rondo_queue *queue, struct rte_mbuf **mbufs, uint16_t spent) {
    ensure_lcore();
    if (spent) release(queue->pool, mbufs, spent);
    uint16_t count = rte_eth_rx_burst(queue->port, queue->index, mbufs, RONDO_BURST);
    if (queue->prefetch)
        for (uint16_t i = 0; i < count; i++) rte_prefetch0(rte_pktmbuf_mtod(mbufs[i], void *));
    return count;
}

static uint16_t prepare_offload(const struct rondo_queue *queue, struct rte_mbuf **mbufs, uint16_t count) {
    uint64_t family = queue->l3_len == 20 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6;
    for (uint16_t i = 0; i < count; i++) {
        if (mbufs[i]->ol_flags) mbufs[i]->ol_flags |= family;
        mbufs[i]->packet_type = 0;
        mbufs[i]->tx_offload = rte_mbuf_tx_offload(queue->l2_len, queue->l3_len, 8, 0, 0, 0, 0);
    }
    return rte_eth_tx_prepare(queue->port, queue->index, mbufs, count);
}

uint16_t rondo_transmit(const struct rondo_queue *queue, struct rte_mbuf **mbufs, uint16_t count) {
    ensure_lcore();
    if (queue->l3_len) count = prepare_offload(queue, mbufs, count);
    return rte_eth_tx_burst(queue->port, queue->index, mbufs, count);
}

bool rondo_can_transmit(const struct rondo_queue *queue, struct rte_mbuf *mbuf) {
    return prepare_offload(queue, &mbuf, 1) == 1;
}

int rondo_allocate(struct rte_mempool *pool, struct rte_mbuf **mbufs, uint16_t count) {
    ensure_lcore();
    return rte_mempool_get_bulk(pool, (void **)mbufs, count);
}

void rondo_free(struct rte_mbuf *mbuf) { rte_pktmbuf_free(mbuf); }
