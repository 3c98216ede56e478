#!/usr/bin/env bash
# Prints the simulated figures of docs/rc3.md, and draws its plot. It takes a minute or two.
# usage: benches/rc3-sim.sh RONDO      It needs jq.
set -euo pipefail
rondo=$(realpath "${1:?usage: rc3-sim.sh RONDO}")
cd "$(dirname "$0")/../integration/cli/scenarios"

# usage: variant SCENARIO SED_SCRIPT JQ_FILTER
variant() { sed "$2" "$1.toml" | "$rondo" sim run - --json | jq -r "$3"; }
off='s/rc3 = true/rc3 = false/'
fast=(--link-rate 100Gbit --rtt 50us)

"$rondo" sim rc3 "${fast[@]}" --plot ../../../docs/images/rc3-gain.svg
for direction in requests replies; do
  echo "== $direction"
  "$rondo" sim rc3 --direction $direction --link-rate 0.7Gbit --rtt 40ms \
    --sizes 4380,7300,58400,105120,200020,389820,1733020,3076220
  "$rondo" sim rc3 --direction $direction "${fast[@]}" --sizes 100KB,300KB,1MB,3MB
  echo "1 MB with all fill lost:"
  "$rondo" sim transfer --direction $direction "${fast[@]}" --size 1MB --rc3 --fill-loss 1 | grep completion
done

times='.flows[0] | [(.by_size[], .times) | "\(.size // "all"): \(.mean_us | round) / \(.p99_us | round)"] | join(",  ")'
echo "== 30% load: mean / p99 in µs, with RC3 off, one level and four"
for change in "$off" 's/rc3 = true/&\nrc3_levels = []/' ''; do variant mixed "$change" "$times"; done

echo "== 90% load: the bystanders' mean / p99 in µs, with RC3 off and on"
for change in "$off" ''; do variant crowded "$change" "$times"; done

for network in '' 'link_rate = "100Gbit"\nrtt = "50us"'; do
  echo "== FIFO (${network:-25 Gbit/s, 6 µs}), with RC3 off and on"
  for change in "$off" ''; do
    variant fifo "s/^\[network\]/&\n$network/; $change" \
      '"bystanders: \(.flows[0].goodput_gbps) Gbit/s; back-offs: \(.flows[1].fill_backoffs)"'
  done
done
