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

static inline void release(struct rte_mempool *pool, const struct rondo_frame *frames, uint16_t count) {
    void *plain[RONDO_MAX_SPENT];
    unsigned plain_count = 0;
    for (uint16_t i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = frames[i].mbuf;
        if (likely(mbuf->pool == pool && mbuf->nb_segs == 1 && RTE_MBUF_DIRECT(mbuf) && rte_mbuf_refcnt_read(mbuf) == 1))
            plain[plain_count++] = mbuf;
        else
            rte_pktmbuf_free(mbuf);
    }
    if (plain_count) rte_mempool_put_bulk(pool, plain, plain_count);
}

uint16_t rondo_receive(const struct rondo_queue *queue, struct rondo_frame *frames, uint16_t spent) {
    struct rte_mbuf *mbufs[RONDO_BURST];
    ensure_lcore();
    if (spent) release(queue->pool, frames, spent);
    uint16_t count = rte_eth_rx_burst(queue->port, queue->index, mbufs, RONDO_BURST);
    for (uint16_t i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        struct rondo_frame *frame = &frames[i];
        frame->mbuf = mbuf;
        frame->data = rte_pktmbuf_mtod(mbuf, uint8_t *);
        rte_prefetch0(frame->data);
        frame->room = frame->len = likely(mbuf->nb_segs == 1) ? mbuf->data_len : 0;
        // This bit is also set in CKSUM_NONE: virtio's word that the data never left the host.
        frame->flags = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_GOOD ? RONDO_FRAME_CHECKED : 0;
        frame->timestamp = 0;
        if (mbuf->ol_flags & queue->timestamp_flag) {
            frame->flags |= RONDO_FRAME_TIMESTAMP;
            frame->timestamp = *RTE_MBUF_DYNFIELD(mbuf, queue->timestamp_offset, rte_mbuf_timestamp_t *);
        }
    }
    return count;
}

static inline struct rte_mbuf *describe(const struct rondo_queue *queue, const struct rondo_frame *frame) {
    struct rte_mbuf *mbuf = frame->mbuf;
    mbuf->pkt_len = mbuf->data_len = frame->len;
    if (frame->flags & RONDO_FRAME_OFFLOAD) {
        bool ipv4 = queue->l3_len == 20;
        mbuf->ol_flags = RTE_MBUF_F_TX_UDP_CKSUM | (ipv4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6);
        mbuf->tx_offload = rte_mbuf_tx_offload(queue->l2_len, queue->l3_len, 8, 0, 0, 0, 0);
    }
    return mbuf;
}

uint16_t rondo_transmit(const struct rondo_queue *queue, const struct rondo_frame *frames, uint16_t count) {
    struct rte_mbuf *mbufs[RONDO_BURST];
    ensure_lcore();
    count = RTE_MIN(count, RONDO_BURST);
    for (uint16_t i = 0; i < count; i++) mbufs[i] = describe(queue, &frames[i]);
    if (queue->l3_len) count = rte_eth_tx_prepare(queue->port, queue->index, mbufs, count);
    return rte_eth_tx_burst(queue->port, queue->index, mbufs, count);
}

bool rondo_can_transmit(const struct rondo_queue *queue, const struct rondo_frame *frame) {
    struct rte_mbuf *mbuf = describe(queue, frame);
    return rte_eth_tx_prepare(queue->port, queue->index, &mbuf, 1) == 1;
}

int rondo_allocate(struct rte_mempool *pool, struct rondo_frame *frames, uint16_t count) {
    struct rte_mbuf *mbufs[RONDO_BURST];
    ensure_lcore();
    if (count > RONDO_BURST) return -EINVAL;
    int result = rte_pktmbuf_alloc_bulk(pool, mbufs, count);
    for (uint16_t i = 0; result == 0 && i < count; i++)
        frames[i] = (struct rondo_frame){
            .mbuf = mbufs[i],
            .data = rte_pktmbuf_mtod(mbufs[i], uint8_t *),
            .room = rte_pktmbuf_tailroom(mbufs[i]),
        };
    return result;
}

void rondo_free(const struct rondo_frame *frame) { rte_pktmbuf_free(frame->mbuf); }
