// The control path: DPDK's configuration structures, filled from flat ones.
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_devargs.h>
#include <rte_flow.h>
#include <rte_interrupts.h>

#include "shim.h"

int rondo_errno(void) { return rte_errno; }

void rondo_log_to_stderr(void) { rte_openlog_stream(stderr); }

int rondo_on_readable(int fd, void (*callback)(void *)) {
    struct rte_intr_handle *handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
    if (!handle) return -ENOMEM;
    rte_intr_fd_set(handle, fd);
    rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT);
    int result = rte_intr_callback_register(handle, callback, NULL);
    rte_intr_instance_free(handle);
    return result;
}

static struct rondo_ring_limits ring_limits(struct rte_eth_desc_lim limits) {
    return (struct rondo_ring_limits){limits.nb_min, limits.nb_max, limits.nb_align};
}

int rondo_port_info(uint16_t port, struct rondo_port_info *info) {
    struct rte_eth_dev_info device;
    struct rte_ether_addr mac;
    int result = rte_eth_dev_info_get(port, &device);
    if (result == 0) result = rte_eth_macaddr_get(port, &mac);
    if (result != 0) return result;
    *info = (struct rondo_port_info){
        .numa_node = rte_eth_dev_socket_id(port),
        .max_frame = device.max_rx_pktlen,
        .min_mtu = device.min_mtu,
        .max_mtu = device.max_mtu,
        .max_rx_queues = device.max_rx_queues,
        .max_tx_queues = device.max_tx_queues,
        .rx_ring = ring_limits(device.rx_desc_lim),
        .tx_ring = ring_limits(device.tx_desc_lim),
        .rx_checksum = device.rx_offload_capa & RTE_ETH_RX_OFFLOAD_UDP_CKSUM,
        .tx_checksum = device.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM,
        .timestamps = device.rx_offload_capa & RTE_ETH_RX_OFFLOAD_TIMESTAMP,
        .fast_free = device.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE,
        .rss_udp4 = device.flow_type_rss_offloads & RTE_ETH_RSS_NONFRAG_IPV4_UDP,
        .rss_udp6 = device.flow_type_rss_offloads & RTE_ETH_RSS_NONFRAG_IPV6_UDP,
    };
    memcpy(info->mac, mac.addr_bytes, sizeof info->mac);
    snprintf(info->driver, sizeof info->driver, "%s", device.driver_name ? device.driver_name : "");
    const struct rte_devargs *given = device.device ? rte_dev_devargs(device.device) : NULL;
    snprintf(info->arguments, sizeof info->arguments, "%s", given && given->args ? given->args : "");
    RTE_BUILD_BUG_ON(sizeof info->name < RTE_ETH_NAME_MAX_LEN);
    return rte_eth_dev_get_name_by_port(port, info->name);
}

static uint32_t kernel_mtu(unsigned int if_index) {
    struct ifreq request = {0};
    if (if_index == 0 || !if_indextoname(if_index, request.ifr_name)) return 0;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return 0;
    int result = ioctl(fd, SIOCGIFMTU, &request);
    close(fd);
    return result == 0 ? request.ifr_mtu : 0;
}

int rondo_rx_info(uint16_t port, struct rondo_rx_info *info) {
    struct rte_eth_dev_info device;
    int result = rte_eth_dev_info_get(port, &device);
    if (result != 0) return result;
    *info = (struct rondo_rx_info){
        .offered.vlan_filter = device.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER,
        .offered.rss_ip4 = device.flow_type_rss_offloads & RTE_ETH_RSS_IPV4,
        .offered.rss_ip6 = device.flow_type_rss_offloads & RTE_ETH_RSS_IPV6,
        .kernel_mtu = kernel_mtu(device.if_index),
    };
#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 16)
    if (device.max_rx_bufsize != UINT32_MAX) info->max_buffer = device.max_rx_bufsize;
#endif
    return 0;
}

bool rondo_port_has_speed(uint16_t port, uint32_t speed) {
    struct rte_eth_dev_info device;
    return rte_eth_dev_info_get(port, &device) == 0 &&
           device.speed_capa & rte_eth_speed_bitflag(speed, RTE_ETH_LINK_FULL_DUPLEX);
}

int rondo_port_setup(uint16_t port, const struct rondo_port_setup *setup, struct rte_mempool *pool) {
    return rondo_port_setup_with(port, setup, (struct rondo_rx_options){0}, pool);
}

int rondo_port_setup_with(uint16_t port, const struct rondo_port_setup *setup, struct rondo_rx_options options,
                          struct rte_mempool *pool) {
    struct rte_eth_conf conf = {.rxmode.mtu = setup->mtu};
    if (setup->speed)
        conf.link_speeds = RTE_ETH_LINK_SPEED_FIXED | rte_eth_speed_bitflag(setup->speed, RTE_ETH_LINK_FULL_DUPLEX);
    if (setup->rx_checksum) conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_UDP_CKSUM;
    if (setup->timestamps) conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TIMESTAMP;
    if (setup->tx_checksum) conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    if (setup->fast_free) conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
    if (setup->rss_udp4) conf.rx_adv_conf.rss_conf.rss_hf |= RTE_ETH_RSS_NONFRAG_IPV4_UDP;
    if (setup->rss_udp6) conf.rx_adv_conf.rss_conf.rss_hf |= RTE_ETH_RSS_NONFRAG_IPV6_UDP;
    if (options.rss_ip4) conf.rx_adv_conf.rss_conf.rss_hf |= RTE_ETH_RSS_IPV4;
    if (options.rss_ip6) conf.rx_adv_conf.rss_conf.rss_hf |= RTE_ETH_RSS_IPV6;
    if (options.vlan_filter) conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
    if (conf.rx_adv_conf.rss_conf.rss_hf) conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;

    int result = rte_eth_dev_configure(port, setup->queues, setup->queues, &conf);
    for (uint16_t queue = 0; result == 0 && queue < setup->queues; queue++) {
        result = rte_eth_rx_queue_setup(port, queue, setup->rx_ring, setup->numa_node, NULL, pool);
        if (result == 0) result = rte_eth_tx_queue_setup(port, queue, setup->tx_ring, setup->numa_node, NULL);
    }
    return result;
}

uint16_t rondo_rx_ring_size(uint16_t port) {
    struct rte_eth_rxq_info queue;
    return rte_eth_rx_queue_info_get(port, 0, &queue) == 0 ? queue.nb_desc : 0;
}

int rondo_multicast_set(uint16_t port, const uint8_t (*addresses)[6], uint8_t count) {
    // DPDK wants each address aligned to two bytes, which the caller's need not be.
    struct rte_ether_addr list[UINT8_MAX];
    for (uint8_t i = 0; i < count; i++) memcpy(list[i].addr_bytes, addresses[i], sizeof addresses[i]);
    return rte_eth_dev_set_mc_addr_list(port, count ? list : NULL, count);
}

bool rondo_port_link(uint16_t port, uint32_t *speed) {
    struct rte_eth_link link = {0};
    bool up = rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
    *speed = up && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN ? link.link_speed : 0;
    return up;
}

uint64_t rondo_port_missed(uint16_t port) {
    struct rte_eth_stats stats;
    return rte_eth_stats_get(port, &stats) == 0 ? stats.imissed : 0;
}

int rondo_port_clock(uint16_t port, uint64_t *ticks) { return rte_eth_read_clock(port, ticks); }

uint64_t rondo_timestamp_field(int *offset) {
    int bit = rte_mbuf_dynflag_lookup(RTE_MBUF_DYNFLAG_RX_TIMESTAMP_NAME, NULL);
    *offset = rte_mbuf_dynfield_lookup(RTE_MBUF_DYNFIELD_TIMESTAMP_NAME, NULL);
    return bit >= 0 && *offset >= 0 ? UINT64_C(1) << bit : 0;
}

// Matches the first `length` of the flow's two bytes.
static int add_flow(uint16_t port, const struct rondo_word_flow *flow, uint16_t length) {
    struct rte_flow_item_udp udp = {.hdr.dst_port = rte_cpu_to_be_16(flow->udp_port)};
    struct rte_flow_item_udp udp_mask = {.hdr.dst_port = UINT16_MAX};
    struct rte_flow_item_raw bytes = {.relative = 1, .offset = flow->offset, .length = length, .pattern = flow->value};
    struct rte_flow_item_raw bytes_mask = rte_flow_item_raw_mask;
    bytes_mask.pattern = flow->mask;
    struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = flow->ipv6 ? RTE_FLOW_ITEM_TYPE_IPV6 : RTE_FLOW_ITEM_TYPE_IPV4},
        {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &udp_mask},
        {.type = RTE_FLOW_ITEM_TYPE_RAW, .spec = &bytes, .mask = &bytes_mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    struct rte_flow_action_queue queue = {.index = flow->queue};
    struct rte_flow_action actions[] = {
        {.type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &queue},
        {.type = RTE_FLOW_ACTION_TYPE_END},
    };
    struct rte_flow_attr attributes = {.ingress = 1};
    struct rte_flow_error error;
    int result = rte_flow_validate(port, &attributes, pattern, actions, &error);
    if (result == 0 && !rte_flow_create(port, &attributes, pattern, actions, &error))
        result = rte_errno ? -rte_errno : -EINVAL;
    return result;
}

int rondo_flow_add(uint16_t port, const struct rondo_flow *flow) {
    struct rondo_word_flow byte = {
        .ipv6 = flow->ipv6,
        .offset = flow->offset,
        .value = {flow->value},
        .mask = {UINT8_MAX},
        .udp_port = flow->udp_port,
        .queue = flow->queue,
    };
    return add_flow(port, &byte, 1);
}

int rondo_word_flow_add(uint16_t port, const struct rondo_word_flow *flow) { return add_flow(port, flow, 2); }

void rondo_flow_clear(uint16_t port) {
    struct rte_flow_error error;
    rte_flow_flush(port, &error);
}
