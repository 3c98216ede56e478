// DPDK's floor: frames echoed over net_memif with no protocol at all, by two busy-polling processes.
// It is C so that DPDK's inline functions are inlined, and so that it shares no code with Rondo.
//
//     memif latency|rate|bulk SECONDS SERVER_CORE CLIENT_CORE
#define _GNU_SOURCE
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

enum { PORT = 0, QUEUE = 0, RING = 1024, BURST = 32, PATIENCE_SECONDS = 120 };
// Ethernet, IPv4 and UDP headers take 42 B of each frame.
enum { SMALL_FRAME = 42 + 48, FULL_FRAME = 42 + 1472 };
static const double WARM_UP_SECONDS = 0.1;

struct load {
    const char *name;
    unsigned frame_bytes, in_flight;
};
static const struct load LOADS[] = {
    {"latency", SMALL_FRAME, 1},
    {"rate", SMALL_FRAME, 128},
    {"bulk", FULL_FRAME, 128},
};

// Round trips by their length in counter ticks. Longer ones land in the last bin.
enum { BINS = 1 << 16 };
static uint32_t round_trips[BINS];

static void require(bool ok, const char *step) {
    if (ok) return;
    fprintf(stderr, "memif floor: %s failed: %s\n", step, rte_strerror(rte_errno));
    _exit(1);
}

static struct rte_mempool *start_port(const char *role, char *core, pid_t link) {
    char *device;
    require(asprintf(&device, "--vdev=net_memif,role=%s,socket=rondo-floor-%d", role, link) > 0, "asprintf");
    char *eal[] = {"memif", device, "-l", core, "--no-pci", "--no-huge", "-m", "256",
                   "--no-shconf", "--no-telemetry", "--log-level=error"};
    require(rte_eal_init(RTE_DIM(eal), eal) >= 0, "starting the EAL");

    struct rte_mempool *frames =
        rte_pktmbuf_pool_create("frames", 8 * RING - 1, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    require(frames, "creating the pool");
    require(!rte_eth_dev_configure(PORT, 1, 1, &(struct rte_eth_conf){0}), "configuring the port");
    require(!rte_eth_rx_queue_setup(PORT, QUEUE, RING, SOCKET_ID_ANY, NULL, frames), "the receive queue");
    require(!rte_eth_tx_queue_setup(PORT, QUEUE, RING, SOCKET_ID_ANY, NULL), "the transmit queue");
    require(!rte_eth_dev_start(PORT), "starting the port");
    return frames;
}

static void await_link(void) {
    struct rte_eth_link link;
    while (rte_eth_link_get_nowait(PORT, &link) || link.link_status != RTE_ETH_LINK_UP) usleep(500);
}

static unsigned send_or_free(struct rte_mbuf **burst, unsigned count) {
    unsigned taken = rte_eth_tx_burst(PORT, QUEUE, burst, count);
    if (taken < count) rte_pktmbuf_free_bulk(&burst[taken], count - taken);
    return taken;
}

static _Noreturn void echo(void) {
    while (true) {
        struct rte_mbuf *burst[BURST];
        unsigned count = rte_eth_rx_burst(PORT, QUEUE, burst, BURST);
        if (count) send_or_free(burst, count);
    }
}

static inline void fill(struct rte_mbuf **burst, unsigned count, unsigned bytes) {
    static const char message[FULL_FRAME];
    for (unsigned i = 0; i < count; i++) memcpy(rte_pktmbuf_append(burst[i], bytes), message, bytes);
}

// Keeps the window full for `seconds`, and returns how many frames came back. `room` is what is
// left of the window. A lone frame is timed from its send to its return.
static uint64_t drive(const struct load *load, struct rte_mempool *frames, unsigned *room, double seconds) {
    const bool timed = load->in_flight == 1;
    const uint64_t deadline = rte_rdtsc() + (uint64_t)(seconds * rte_get_tsc_hz());
    uint64_t returned = 0, departure = rte_rdtsc();
    do {
        struct rte_mbuf *burst[BURST];
        unsigned count = RTE_MIN(*room, (unsigned)BURST);
        if (count && !rte_pktmbuf_alloc_bulk(frames, burst, count)) {
            // Constant lengths let the compiler inline the copies.
            if (load->frame_bytes == SMALL_FRAME) fill(burst, count, SMALL_FRAME);
            else fill(burst, count, FULL_FRAME);
            if (timed) departure = rte_rdtsc();
            *room -= send_or_free(burst, count);
        }
        count = rte_eth_rx_burst(PORT, QUEUE, burst, BURST);
        if (!count) continue;
        if (timed) round_trips[RTE_MIN(rte_rdtsc() - departure, (uint64_t)BINS - 1)]++;
        rte_pktmbuf_free_bulk(burst, count);
        *room += count;
        returned += count;
    } while (rte_rdtsc() < deadline);
    return returned;
}

static void report(const struct load *load, uint64_t returned, double seconds) {
    double rate = returned / seconds;
    printf("{\"calls_per_second\":%f,\"goodput_gbps\":%f", rate, rate * load->frame_bytes * 8e-9);
    if (load->in_flight == 1) {
        unsigned ticks = 0;
        for (uint64_t seen = 0; (seen += round_trips[ticks]) < returned / 2;) ticks++;
        printf(",\"p50_us\":%f", ticks * 1e6 / rte_get_tsc_hz());
    }
    puts("}");
    fflush(stdout);
}

int main(int argc, char **argv) {
    const struct load *load = NULL;
    for (size_t i = 0; argc == 5 && i < RTE_DIM(LOADS); i++)
        if (strcmp(argv[1], LOADS[i].name) == 0) load = &LOADS[i];
    if (!load) {
        fprintf(stderr, "usage: %s latency|rate|bulk SECONDS SERVER_CORE CLIENT_CORE\n", argv[0]);
        return 2;
    }

    // The client's port can start only once the server's listens.
    int listening[2];
    char signal_byte = 0;
    require(!pipe(listening), "pipe");
    const pid_t client = getpid(), server = fork();
    require(server >= 0, "fork");
    alarm(PATIENCE_SECONDS);
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        start_port("server", argv[3], client);
        require(write(listening[1], &signal_byte, 1) == 1, "waking the client");
        await_link();
        echo();
    }
    close(listening[1]);
    require(read(listening[0], &signal_byte, 1) == 1, "the server");
    struct rte_mempool *frames = start_port("client", argv[4], client);
    await_link();

    const double seconds = atof(argv[2]);
    unsigned room = load->in_flight;
    drive(load, frames, &room, WARM_UP_SECONDS);
    memset(round_trips, 0, sizeof round_trips);
    report(load, drive(load, frames, &room, seconds), seconds);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    _exit(0);
}
