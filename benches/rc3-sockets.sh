#!/usr/bin/env bash
# Measures RC3 on kernel sockets, between network namespaces that it makes and removes.
# usage: benches/rc3-sockets.sh RONDO [delay] [dscp] [htb] [fifo]      Default: all, in about 40 s.
# MBPS sets the bottleneck's rate in Mbit/s (default 500).
# It needs root, two cores, iproute2, ethtool, tcpdump, tshark and jq, and exits 1 if a target is missed.
set -euo pipefail
rondo=$(realpath "${1:?usage: rc3-sockets.sh RONDO [delay] [dscp] [htb] [fifo]}")
shift
(($#)) || set -- delay dscp htb fifo
for tool in ip tc ethtool tcpdump tshark jq; do
  command -v "$tool" >/dev/null || { echo "$tool is missing" >&2; exit 1; }
done

scratch=$(mktemp -d)
prefix=rondo-rc3-$$
hosts=(filler bystander server)
mbps=${MBPS:-500}
status=0

clean_up() {
  for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
  wait
  for name in router "${hosts[@]}"; do ip netns delete "$prefix-$name" 2>/dev/null || true; done
  rm -rf "$scratch"
}
trap clean_up EXIT

# usage: on HOST COMMAND...
on() { ip netns exec "$prefix-$1" "${@:2}"; }

# usage: start HOST LOG READY COMMAND...      Runs it in the background until LOG shows READY.
start() {
  ip netns exec "$prefix-$1" "${@:4}" >"$scratch/$2" 2>&1 &
  for _ in {1..100}; do
    grep -qs "$3" "$scratch/$2" && return
    sleep 0.05
  done
  echo "$4 did not start: $(cat "$scratch/$2")" >&2
  exit 1
}

# usage: verdict TEXT CONDITION      The condition is a jq expression.
verdict() {
  if jq -en "$2" >/dev/null; then echo "met     $1"; else echo "MISSED  $1" && status=1; fi
}

# Three hosts, each on a subnet of its own, around a router. The server is on the third.
ip netns add "$prefix-router"
on router sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0
for n in 1 2 3; do
  host=${hosts[n - 1]}
  ip netns add "$prefix-$host"
  on "$host" sysctl -qw net.ipv6.conf.default.accept_dad=0
  on router ip link add "$host" up type veth peer name eth0 netns "$prefix-$host"
  on "$host" ip link set eth0 up
  for address in "10.0.$n.@/24" "fd00:$n::@/64"; do
    on router ip address add "${address/@/1}" dev "$host"
    on "$host" ip address add "${address/@/2}" dev eth0
  done
  on "$host" ip route add default via "10.0.$n.1"
  on "$host" ip route add default via "fd00:$n::1"
  # Otherwise a GSO batch crosses the router, and the capture, as one huge packet.
  on "$host" ethtool -K eth0 tx-udp-segmentation off
done
server=10.0.3.2:7000
server6='[fd00:3::2]:7001'
start server serve listening "$rondo" serve --listen "$server" --rc3
start server serve6 listening "$rondo" serve --listen "$server6" --rc3

# usage: echo_ms FILE ADDRESS FLAGS...      Times one checked call, from a new process.
echo_ms() {
  local began=${EPOCHREALTIME/[.,]/}
  on filler "$rondo" call "$2" echo "${@:3}" <"$scratch/$1" >"$scratch/reply" || exit 1
  echo $(((${EPOCHREALTIME/[.,]/} - began) / 1000))
  cmp "$scratch/$1" "$scratch/reply" >&2 || exit 1
}
head -c 1000000 /dev/urandom >"$scratch/1MB"
head -c 8000000 /dev/urandom >"$scratch/8MB"

median_ms() { for _ in {1..7}; do echo_ms 1MB "$server" --delay 5ms "$@"; done | sort -n | sed -n 4p; }

delay() {
  local off with
  off=$(median_ms)
  with=$(median_ms --rc3)
  verdict "a 1 MB echo with 5 ms each way: $off ms, and $with ms with --rc3" "$off >= 2 * $with"
}

dscp() {
  # The server's replies show that fill is marked in both directions.
  start router tcpdump listening tcpdump -i filler -s 96 -B 16384 --immediate-mode -w "$scratch/all.pcap" udp
  local capture=$! family field source seen
  for address in "$server" "$server6"; do echo_ms 8MB "$address" --delay 20ms --rc3 >/dev/null; done
  sleep 0.2
  kill "$capture"
  wait "$capture" || true
  for family in 'ip dsfield 10.0.1.2 10.0.3.2' 'ipv6 tclass fd00:1::2 fd00:3::2'; do
    read -r family field sources <<<"$family"
    for source in $sources; do
      # A datagram's second byte ends with its level.
      seen=$(tshark -r "$scratch/all.pcap" -Y "$family.src == $source && udp.length > 1000" -T fields \
        -e udp.payload -e "$family.$field.dscp" 2>/dev/null |
        awk '{ print substr($1, 4, 1) % 8 "=" $2 }' | sort -u | paste -sd' ')
      verdict "level=DSCP from $source: $seen" "\"$seen\" == \"0=0 1=8 2=3 3=2 4=1\""
    done
  done
}

# usage: bottleneck DSCP...      The link to the server, with these values in ever lower classes.
bottleneck() {
  local level=0 dscp
  on router tc qdisc replace dev server root pfifo
  on router tc qdisc replace dev server root handle 1: htb default 10
  on router tc class add dev server parent 1: classid 1:1 htb rate "${mbps}mbit" burst 32k cburst 32k quantum 1514
  for dscp in 0 "$@"; do
    on router tc class add dev server parent 1:1 classid "1:1$level" \
      htb rate 8kbit ceil 10gbit cburst 1m prio "$level" quantum 1514
    on router tc qdisc add dev server parent "1:1$level" pfifo limit 1000
    on router tc filter add dev server parent 1: protocol ip u32 \
      match ip dsfield $((dscp << 2)) 0xfc flowid "1:1$level"
    level=$((level + 1))
  done
}

# usage: bystander_mbps none|off|on [FLAGS...]
# A bulk flow's rate, while another host is silent, or fills a sixth of the link with 1 MB calls,
# with RC3 off or on. Those take turns on many sessions, so that each starts slowly.
bystander_mbps() {
  local bulk=(bench "$server" --reply-size 32 --wait sleep --json) filler=() calls
  # A veth does its work on the sender's core, so a shared core would pass for a shared link.
  if [[ $1 != none ]]; then
    [[ $1 == off ]] || filler=(--rc3)
    on filler taskset -c 0 "$rondo" "${bulk[@]}" --size 1MB --rate $((mbps / 50)) --sessions 64 \
      --duration 3.2s --warm-up 0 --delay 5ms "${filler[@]}" >"$scratch/filler.json" &
    calls=$!
  fi
  on bystander taskset -c 1 "$rondo" "${bulk[@]}" --size 100KB --duration 3s "${@:2}" |
    jq '.goodput_gbps * 10000 | round / 10'
  [[ $1 == none ]] || wait "$calls"
}

# usage: compare TEXT BASELINE LEAST_SHARE [FLAGS...]
compare() {
  local before with fill
  before=$(bystander_mbps "$2" "${@:4}")
  with=$(bystander_mbps on "${@:4}")
  fill=$(jq -r '"\(.fill_sent) fill packets, \(.fill_back_offs) back-offs"' "$scratch/filler.json")
  verdict "$1: $before Mbit/s, and $with beside RC3 ($fill)" \
    "$with >= $3 * $before and $(jq .fill_sent "$scratch/filler.json") > 0"
}

htb() {
  bottleneck 8 3 2 1
  compare "priority classes, a steady flow at 85% alone" none 0.95 --cc none --rate "$mbps" --in-flight 256
  compare "priority classes, a Timely flow beside plain calls" off 0.95 --in-flight 8
  on router tc qdisc delete dev server root
}

fifo() {
  bottleneck
  compare "one FIFO class, a Timely flow beside plain calls" off 0.9 --in-flight 8
  on router tc qdisc delete dev server root
}

for part; do
  case $part in
    delay | dscp | htb | fifo) "$part" ;;
    *) echo "there is no part named $part" >&2 && exit 2 ;;
  esac
done
exit "$status"
