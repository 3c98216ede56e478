// Flat views of the DPDK structures whose layout changes between releases, and burst-sized
// wrappers of its inline functions. A function that returns int gives 0 or a negative errno.
#pragma once

#include <stdbool.h>
#include <stddef.h>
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

// Where an mbuf keeps the fields that are read for each frame. The structure's nesting, and so the
// names that bindgen would give them, changes between releases.
enum {
    RONDO_MBUF_BUF_ADDR = offsetof(struct rte_mbuf, buf_addr),
    RONDO_MBUF_BUF_LEN = offsetof(struct rte_mbuf, buf_len),
    RONDO_MBUF_DATA_OFF = offsetof(struct rte_mbuf, data_off),
    RONDO_MBUF_DATA_LEN = offsetof(struct rte_mbuf, data_len),
    RONDO_MBUF_PKT_LEN = offsetof(struct rte_mbuf, pkt_len),
    RONDO_MBUF_OL_FLAGS = offsetof(struct rte_mbuf, ol_flags),
};

// Also set in CKSUM_NONE: virtio's word that the data never left the host.
static const uint64_t RONDO_RX_CHECKSUM_GOOD = RTE_MBUF_F_RX_L4_CKSUM_GOOD;
static const uint64_t RONDO_TX_UDP_CHECKSUM = RTE_MBUF_F_TX_UDP_CKSUM;

// One queue of a started port. Only one thread may use it at a time.
struct rondo_queue {
    struct rte_mempool *pool;
    uint16_t port;
    uint16_t index;
    // For transmit offload: the Ethernet and IP headers' lengths, or 0 when it is off.
    uint8_t l2_len;
    uint8_t l3_len;
    // Whether received frames were written by a device, and so are not in the nearest cache.
    bool prefetch;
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

// How a port can be told which frames to admit, and how to spread them.
struct rondo_rx_options {
    bool vlan_filter;
    // RSS over the IP addresses alone.
    bool rss_ip4, rss_ip6;
};

struct rondo_rx_info {
    struct rondo_rx_options offered;
    // The most bytes that the port writes to one buffer, or 0 where it does not say.
    uint32_t max_buffer;
    // The MTU of the kernel's interface on the same port, or 0 where there is none.
    uint32_t kernel_mtu;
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

// As `rondo_flow`, for two bytes at `offset`, of which only the bits in `mask` are compared.
struct rondo_word_flow {
    bool ipv6;
    uint8_t offset, value[2], mask[2];
    uint16_t udp_port, queue;
};

// Frees the first `spent` of `mbufs`, then receives up to RONDO_BURST in their place.
uint16_t rondo_receive(const struct rondo_queue *queue, struct rte_mbuf **mbufs, uint16_t spent);
// Returns how many the port took over. One with RONDO_TX_UDP_CHECKSUM gets the rest of its offload
// fields here.
uint16_t rondo_transmit(const struct rondo_queue *queue, struct rte_mbuf **mbufs, uint16_t count);
// Whether the driver accepts this mbuf's offload.
bool rondo_can_transmit(const struct rondo_queue *queue, struct rte_mbuf *mbuf);
// Takes `count` mbufs or none. Their offset, lengths and flags are left as their last user had them.
int rondo_allocate(struct rte_mempool *pool, struct rte_mbuf **mbufs, uint16_t count);
void rondo_free(struct rte_mbuf *mbuf);

int rondo_errno(void);
void rondo_log_to_stderr(void);
// Has the interrupt thread call `callback` for as long as `fd` is readable.
int rondo_on_readable(int fd, void (*callback)(void *));
int rondo_port_info(uint16_t port, struct rondo_port_info *info);
int rondo_rx_info(uint16_t port, struct rondo_rx_info *info);
bool rondo_port_has_speed(uint16_t port, uint32_t speed);
// Configures a stopped port and all its queues.
int rondo_port_setup(uint16_t port, const struct rondo_port_setup *setup, struct rte_mempool *pool);
// As `rondo_port_setup`, with receive options.
int rondo_port_setup_with(uint16_t port, const struct rondo_port_setup *setup, struct rondo_rx_options options,
                          struct rte_mempool *pool);
// The descriptors that the first receive ring really has, or 0 where the driver does not say.
uint16_t rondo_rx_ring_size(uint16_t port);
// Replaces the port's list of multicast Ethernet addresses.
int rondo_multicast_set(uint16_t port, const uint8_t (*addresses)[6], uint8_t count);
// Whether the link is up. `speed` gets Mbit/s, or 0 where unknown.
bool rondo_port_link(uint16_t port, uint32_t *speed);
// How many frames the port dropped for want of a descriptor.
uint64_t rondo_port_missed(uint16_t port);
int rondo_port_clock(uint16_t port, uint64_t *ticks);
// The mbuf flag that marks a receive timestamp, and the field's offset; 0 if no driver gives any.
uint64_t rondo_timestamp_field(int *offset);
int rondo_flow_add(uint16_t port, const struct rondo_flow *flow);
int rondo_word_flow_add(uint16_t port, const struct rondo_word_flow *flow);
void rondo_flow_clear(uint16_t port);
