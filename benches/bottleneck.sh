#!/bin/bash
# Eight senders, each in a network namespace, share a 500 Mbit/s tbf bottleneck on the real kernel.
# Prints their goodput, its fairness and the bottleneck's queue, for Timely, --cc none and TCP.
#
#   sudo benches/bottleneck.sh target/release/rondo [timely] [none] [tcp]
#
# SENDERS, MBIT, BUFFER (bytes) and RUN (seconds) change the set-up. Needs iproute2 and iperf3.
set -euo pipefail

fail() { echo "bottleneck.sh: $*" >&2; exit 1; }

[ $# -ge 1 ] && [ -x "$1" ] || fail "give the path of a built rondo as the first argument"
rondo=$(realpath "$1")
shift
[ $# -ge 1 ] || set -- timely none tcp
senders=${SENDERS:-8} mbit=${MBIT:-500} buffer=${BUFFER:-2000000} run=${RUN:-5}
[ "$run" -ge 3 ] || fail "RUN must be at least 3"
[ "$(id -u)" = 0 ] || fail "network namespaces need root"
for tool in ip tc ss; do command -v $tool >/dev/null || fail "$tool is missing: install iproute2"; done
for case in "$@"; do
    case $case in
        timely | none) ;;
        tcp) command -v iperf3 >/dev/null || fail "iperf3 is missing: install it" ;;
        *) fail "unknown case '$case': use timely, none or tcp" ;;
    esac
done

prefix=rondo-bottleneck-$$
receiver=10.77.0.254
. "$(dirname "$0")/namespaces.sh"

# Prints the bottleneck's counters every 10 ms or so, from the end of the first second.
watch_queue() {
    sleep 1
    local end=$((${EPOCHREALTIME/[.,]/} + (run - 2) * 1000000))
    while [ "${EPOCHREALTIME/[.,]/}" -lt $end ]; do
        echo "qdisc show dev receiver"
        sleep 0.01
    done | tc -n "$prefix-switch" -stats -json -batch -
}

# field NAME: the values of a numeric JSON field, one a line.
field() { grep -oE "\"$1\": ?[0-9.e+-]+" | cut -d: -f2; }

measure() {
    local case=$1 clients=() sender
    # A bucket of four packets, so that the queue is not hidden in bursts.
    tc -n "$prefix-switch" qdisc add dev receiver root tbf rate "${mbit}mbit" burst 6100 limit "$buffer"
    if [ "$case" = tcp ]; then
        for sender in $(seq "$senders"); do
            start receiver iperf3 --server --port $((7400 + sender)) >/dev/null 2>&1
        done
        await_listeners receiver "$senders"
    else
        start receiver "$rondo" serve --listen $receiver:7400 --wait sleep >/dev/null 2>&1
        await_listeners receiver 1
    fi
    for sender in $(seq "$senders"); do
        if [ "$case" = tcp ]; then
            start "sender$sender" iperf3 --client $receiver --port $((7400 + sender)) \
                --time "$run" --format k >"$work/$sender"
        else
            start "sender$sender" "$rondo" bench $receiver:7400 --cc "$case" --wait sleep \
                --size 128KiB --reply-size 32 --in-flight 8 \
                --warm-up 0 --duration "${run}s" --json >"$work/$sender"
        fi
        clients+=($!)
    done
    watch_queue >"$work/queue"
    for sender in "${clients[@]}"; do wait "$sender" || fail "a $case sender failed"; done
    stop_jobs
    tc -n "$prefix-switch" qdisc delete dev receiver root

    printf '%-8s' "$case"
    for sender in $(seq "$senders"); do
        if [ "$case" = tcp ]; then
            awk '/receiver$/ { print $(NF - 2) / 1e6 }' "$work/$sender"
        else
            field goodput_gbps <"$work/$sender"
        fi
    done | awk '{ sum += $1; squares += $1 * $1 }
        END { printf "%16.0f %8.3f", sum * 1000, sum * sum / (NR * squares) }'
    field backlog <"$work/queue" | sort -n | awk -v mbit="$mbit" '{ micros[NR] = $1 * 8 / mbit }
        END { printf "%15.0f %14.0f", micros[int(NR / 2) + 1], micros[int(NR * 0.99) + 1] }'
    printf '%8d\n' "$(field drops <"$work/queue" | tail -1)"
}

add_switch
add_host receiver $receiver
for sender in $(seq "$senders"); do add_host "sender$sender" "10.77.0.$sender"; done

tcp=$(ip netns exec "$prefix-sender1" cat /proc/sys/net/ipv4/tcp_congestion_control)
echo "$senders senders, $mbit Mbit/s, $buffer bytes of buffer, $run s each; TCP is $tcp"
echo "case      goodput Mbit/s     Jain   queue p50 µs   queue p99 µs   drops"
for case in "$@"; do measure "$case"; done
