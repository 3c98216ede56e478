// Flat views of the DPDK structures whose layout changes between releases, and burst-sized
// wrappers of its inline functions. A function that returns int gives 0 or a negative errno.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_version.h>

// The most frames that one call moves.
#define RONDO_BURST 32
// The most frames that one call frees.
#define RONDO_MAX_SPENT 64

// Received: the port vouches for the UDP checksum.
#define RONDO_FRAME_CHECKED 1
// Received: `timestamp` holds the port's clock.
#define RONDO_FRAME_TIMESTAMP 2
// To send: the port finishes the UDP checksum.
#define RONDO_FRAME_OFFLOAD 4

// One owned mbuf. A frame that arrives in several segments is shown as empty.
struct rondo_frame {
    struct rte_mbuf *mbuf;
    uint8_t *data;
    uint64_t timestamp;
    uint16_t len;
    uint16_t room;
    uint32_t flags;
};

// One queue of a started port. Only one thread may use it at a time.
struct rondo_queue {
    struct rte_mempool *pool;
    // The mbuf flag that marks a timestamp, or 0, and the field's place.
    uint64_t timestamp_flag;
    int timestamp_offset;
    uint16_t port;
    uint16_t index;
    // For transmit offload: the Ethernet and IP headers' lengths, or 0 when it is off.
    uint8_t l2_len;
    uint8_t l3_len;
};

struct rondo_ring_limits {
    uint16_t min, max, align;
};

struct rondo_port_info {
    char name[64];
    char driver[64];
    char arguments[256];
    uint8_t mac[6];
    int numa_node;
    uint32_t max_frame;
    uint16_t min_mtu, max_mtu, max_rx_queues, max_tx_queues;
    struct rondo_ring_limits rx_ring, tx_ring;
    bool rx_checksum, tx_checksum, timestamps, fast_free, rss_udp4, rss_udp6;
};

struct rondo_port_setup {
    // Mbit/s, or 0 to negotiate.
    uint32_t speed;
    int numa_node;
    uint16_t mtu, queues, rx_ring, tx_ring;
    bool rx_checksum, tx_checksum, timestamps, fast_free, rss_udp4, rss_udp6;
};

// Steers UDP datagrams for `udp_port` whose payload holds `value` at `offset` to `queue`.
struct rondo_flow {
    bool ipv6;
    uint8_t offset, value;
    uint16_t udp_port, queue;
};

// Frees the `spent` frames at the start of `frames`, then receives up to RONDO_BURST in their place.
uint16_t rondo_receive(const struct rondo_queue *queue, struct rondo_frame *frames, uint16_t spent);
// Sends up to RONDO_BURST frames, and returns how many the port took over.
uint16_t rondo_transmit(const struct rondo_queue *queue, const struct rondo_frame *frames, uint16_t count);
// Whether the driver accepts this frame's offload.
bool rondo_can_transmit(const struct rondo_queue *queue, const struct rondo_frame *frame);
// Fills `frames` with `count` empty frames, at most RONDO_BURST, or with none.
int rondo_allocate(struct rte_mempool *pool, struct rondo_frame *frames, uint16_t count);
void rondo_free(const struct rondo_frame *frame);

int rondo_errno(void);
void rondo_log_to_stderr(void);
// Has the interrupt thread call `callback` for as long as `fd` is readable.
int rondo_on_readable(int fd, void (*callback)(void *));
int rondo_port_info(uint16_t port, struct rondo_port_info *info);
bool rondo_port_has_speed(uint16_t port, uint32_t speed);
// Configures a stopped port and all its queues.
int rondo_port_setup(uint16_t port, const struct rondo_port_setup *setup, struct rte_mempool *pool);
// Whether the link is up. `speed` gets Mbit/s, or 0 where unknown.
bool rondo_port_link(uint16_t port, uint32_t *speed);
// How many frames the port dropped for want of a descriptor.
uint64_t rondo_port_missed(uint16_t port);
int rondo_port_clock(uint16_t port, uint64_t *ticks);
// Fills in the queue's timestamp field, if a driver has registered one.
void rondo_find_timestamps(struct rondo_queue *queue);
int rondo_flow_add(uint16_t port, const struct rondo_flow *flow);
void rondo_flow_clear(uint16_t port);
