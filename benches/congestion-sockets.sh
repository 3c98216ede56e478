#!/bin/bash
# Rondo on the real kernel where a link or a core is short: beside TCP, in crowds, and with reordering.
#
#   cargo build --release -p rondo-cli --features dpdk --bins --examples
#   sudo benches/congestion-sockets.sh target/release/rondo [CASE]...
#
# The cases are tcp, after-bulk, reorder, one-core, slow-crowd and dpdk-crowd. All traffic stays in
# network namespaces that are made here. Needs iproute2, ethtool, iperf3 and jq.
set -euo pipefail

fail() { echo "congestion-sockets.sh: $*" >&2; exit 1; }

[ $# -ge 1 ] && [ -x "$1" ] || fail "give the path of a built rondo as the first argument"
rondo=$(realpath "$1")
shift
[ $# -ge 1 ] || set -- tcp after-bulk reorder one-core slow-crowd dpdk-crowd
[ "$(id -u)" = 0 ] || fail "network namespaces need root"
for tool in ip tc ss ethtool iperf3 jq; do command -v $tool >/dev/null || fail "$tool is missing: install it"; done

prefix=rondo-congestion-$$
server=10.78.0.2
. "$(dirname "$0")/namespaces.sh"

on() { ip netns exec "$prefix-$1" "${@:2}"; }

# shape TBF-ARGUMENTS...: the bottleneck on the way to the server.
shape() { tc -n "$prefix-switch" qdisc replace dev server root tbf "$@"; }

serve() {
    start server "$@" "$rondo" serve --listen $server:7400 >/dev/null 2>&1
    await_listeners server 1
}

# report NAME COMMAND...: runs a `rondo bench` on the client, and prints what it measured.
report() {
    on client "${@:2}" --json >"$work/bench" 2>"$work/said" || true
    jq -r --arg name "$1" '"\($name): \(.goodput_gbps * 1000 | round) Mbit/s, \(.calls_per_second | round) calls/s, \(.errors) errors, " +
        "\(.retransmits) retransmissions"' "$work/bench"
    head -n 2 "$work/said"
}

case_tcp() {
    shape rate 100mbit burst 6100 limit 250000
    serve env
    start server iperf3 --server >/dev/null 2>&1
    await_listeners server 2
    start client iperf3 --client $server --congestion cubic --time 17 --json >"$work/tcp"
    sleep 2
    start client "$rondo" bench $server:7400 --size 1MB --reply-size 32 --in-flight 4 --duration 22s >/dev/null 2>&1
    sleep 15
    local began=$EPOCHREALTIME seconds
    for _ in {1..120}; do
        echo "qdisc show dev server"
        sleep 0.05
    done | tc -n "$prefix-switch" -stats -json -batch - >"$work/after"
    seconds=$(jq -n "$EPOCHREALTIME - $began")
    # Headers leave TCP 95.6 Mbit/s of the link, and Rondo has what TCP does not.
    jq -r '[.intervals[4:][].sum.bits_per_second / 95.6e6] | "tcp: CUBIC has \(add / length * 100 | round)% of the link, " +
        "second by second \(map(. * 100 | round))"' "$work/tcp"
    jq -rs --argjson seconds "$seconds" '[.[][0]] | (.[-1].bytes - .[0].bytes) as $bytes | map(.backlog * 8 / 100e3) |
        [range(0; length; 20) as $at | .[$at:$at + 20] | sort | .[10] * 10 | round / 10] |
        "tcp: once it has left, Rondo has \($bytes * 8 / $seconds / 1e6 | round)% of the link; " +
        "the median queue in ms, second by second \(.)"' "$work/after"
}

case_after-bulk() {
    shape rate 100mbit burst 32k limit 250000
    serve env
    on client "$(dirname "$rondo")/examples/after_bulk" $server:7400
}

case_reorder() {
    serve env
    for cc in timely none; do
        report "reorder, --cc $cc" "$rondo" bench $server:7400 --size 1MB --reply-size 32 --in-flight 4 --reorder 100% --cc $cc
    done
}

case_one-core() {
    serve taskset -c 0
    local crowd=(taskset -c 0 "$rondo" bench $server:7400 --sessions 20000 --in-flight 20000)
    report "one core, 16 KiB" "${crowd[@]}" --size 16KiB
    report "one core, 5% loss" "${crowd[@]}" --loss 5%
}

case_slow-crowd() {
    shape rate 50mbit burst 32k limit 100000
    serve env
    report "500 sessions on 50 Mbit/s" "$rondo" bench $server:7400 --sessions 500 --in-flight 500 --size 16KiB --duration 5s
    tc -n "$prefix-switch" -stats -json qdisc show dev server | jq -r '.[0] | "  the link carried \(.packets) packets, and dropped \(.drops)"'
}

case_dpdk-crowd() {
    # DPDK takes the address over from the kernel, and needs finished checksums.
    ip -n "$prefix-server" address flush dev eth0
    on client ethtool -K eth0 tx off >/dev/null
    start server "$rondo" serve --transport dpdk --ip $server/24 --eal --vdev=net_af_packet0,iface=eth0 >/dev/null 2>&1
    echo | on client "$rondo" call $server:7400 echo >/dev/null
    for sessions in 100 1000 5000; do
        report "net_af_packet, $sessions sessions" "$rondo" bench $server:7400 --sessions $sessions --in-flight $sessions
    done
    on client ethtool -K eth0 tx on >/dev/null
    ip -n "$prefix-server" address add $server/24 dev eth0
}

for case in "$@"; do declare -F "case_$case" >/dev/null || fail "unknown case '$case'"; done
add_switch
add_host client 10.78.0.1
add_host server $server
for case in "$@"; do
    "case_$case"
    stop_jobs
    tc -n "$prefix-switch" qdisc delete dev server root 2>/dev/null || true
done
