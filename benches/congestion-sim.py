#!/usr/bin/env python3
"""Runs the simulated cases of docs/congestion.md, in both directions, and checks each one's bounds.

usage: benches/congestion-sim.py RONDO [PATTERN] [--search COUNT] [--seed N] [--short] [--show]
       benches/congestion-sim.py RONDO --curve

PATTERN is a regular expression that picks cases by name. `--search` draws COUNT cases of those
kinds with other rates, round trips, sizes and counts. `--short` runs a fifth of the time, and
`--show` prints the scenario of each case that is out of bounds. It exits 1 if any is. `--curve`
prints the table against jitter instead.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

SCENARIOS = Path(__file__).resolve().parent.parent / "integration/cli/scenarios"
# The p99, in µs, of one link that always serves the message with the fewest bytes left.
IDEAL = {
    "rpc-mix": [0, 1, 7, 31, 158, 989, 6210, 53424],
    "hadoop": [0, 1, 4, 29, 88, 439, 3175, 40578],
}


def table(name, /, **keys):
    given = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
    return f"{name}\n" + "".join(given)


def simulate(scenario, direction):
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(scenario.replace("[[flow]]", f'[[flow]]\ndirection = "{direction}"'))
        file.flush()
        command = [ARGS.rondo, "sim", "run", file.name, "--json", "--seed", str(ARGS.seed)]
        return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


def scaled(ms):
    return ms / 5 if ARGS.short else ms


def network(groups, ms=150, warmup_ms=None, gbps=25, rtt=6, jitter=0, receivers=0, **fabric):
    """Continuous senders, in `groups` of flow keys. With `receivers`, they are dealt out among so
    many hosts in another rack, and the uplink is the bottleneck."""
    text = table("", duration=f"{ms:g}ms", warmup=warmup_ms and f"{warmup_ms:g}ms")
    racks = 2 if receivers else 1
    text += table("[network]", link_rate=f"{gbps}Gbit", rtt=f"{rtt}us", racks=racks, **fabric)
    for receiver in range(receivers):
        text += table("[[receiver]]", name=f"r{receiver}", rack=1)
    dealt = 0
    for number, group in enumerate(groups):
        parts = min(receivers or 1, group["senders"])
        for part in range(parts):
            keys = dict(group, name=f"f{number}-{part}", to=f"r{dealt % (receivers or 1)}")
            keys["senders"] = len(range(part, group["senders"], parts))
            if "stagger" in group:
                keys["start"] = f"{group['start'] + part * group['stagger']}us"
                keys["stagger"] = f"{parts * group['stagger']}us"
            text += table("[[flow]]", **keys)
            if jitter:
                text += table("[[fault]]", hosts=keys["name"], jitter=f"{jitter}us")
            dealt += 1
    return text


def steady(name, scenario, use, jain=0.0, p99=float("inf"), drops=1.0, against_none=False):
    def check(direction):
        run = simulate(scenario, direction)
        share = run["uplink_utilization"] or run["utilization"]
        if against_none:
            share /= simulate(scenario.replace("[[flow]]", '[[flow]]\ncc = "none"'), direction)["utilization"]
        errors = sum(flow["errors"] for flow in run["flows"])
        holds = share >= use and run["jain"] >= jain and run["rtt_p99_us"] <= p99
        figures = f"use {share:.3f}  Jain {run['jain']:.3f}  p99 {run['rtt_p99_us']:6.0f} µs"
        figures += f"  drops {run['drop_fraction']:.2%}" + (f"  {errors} failed" if errors else "")
        return holds and run["drop_fraction"] <= drops and not errors, figures

    return name, scenario, check


def incast(senders, use, jain=0.0, p99=float("inf"), drops=1.0, size=None, ms=150, grants=True, **keys):
    name = f"incast {senders} {size or ''} {describe(keys)} {'' if grants else 'without grants'}"
    scenario = network([dict(senders=senders, size=size, grants=grants)], scaled(ms), **keys)
    return steady(name, scenario, use, jain, p99, drops)


def describe(keys):
    return " ".join(f"{key}={value}" for key, value in keys.items() if value not in (None, 0) or value is False)


def bounds(keys):
    """The least utilization and Jain index: on a receiver's link, on an uplink, and with ECN."""
    return (0.85, 0.85) if keys.get("receivers") and not keys.get("ecn") else (0.95, 0.9)


def jitter(senders, rtt, jitter, size=None, **keys):
    scenario = network([dict(senders=senders, size=size)], scaled(100), rtt=rtt, jitter=jitter, **keys)
    name = f"jitter {senders} {size or ''} rtt={rtt} jitter={jitter} {describe(keys)}"
    if keys.get("receivers"):
        # One sender's eight calls of 64 KiB cannot fill a long path, whatever the controller.
        return steady(name, scenario, *bounds(keys), against_none=senders == 1)
    return steady(name, scenario, 0.9, p99=rtt + 3 * jitter + 40, against_none=True)


def shallow(senders=100, gbps=100, buffer="128KB", **keys):
    scenario = network([dict(senders=senders)], scaled(60), gbps=gbps, buffer=buffer, **keys)
    return steady(f"shallow {senders} gbps={gbps} {buffer} {describe(keys)}", scenario, *bounds(keys))


def join(first=20, later=100, apart=200, **keys):
    settled = 10 + later * apart / 1000 + 30
    groups = [dict(senders=first), dict(senders=later, start=10_000, stagger=apart)]
    scenario = network(groups, settled + 15, settled, **keys)
    return steady(f"join {first}+{later} apart={apart} {describe(keys)}", scenario, *bounds(keys))


def far(near=4, distant=4, extra=300, **keys):
    groups = [dict(senders=near), dict(senders=distant, extra_rtt=f"{extra}us")]
    scenario = network(groups, scaled(150), **keys)
    return steady(f"far {near}+{distant} extra={extra} {describe(keys)}", scenario, *bounds(keys))


def crowd(senders=5000, gbps=50, rtt=10, **keys):
    scenario = network([dict(senders=senders)], 300, gbps=gbps, rtt=rtt, **keys)
    limits = {} if keys.get("receivers") else dict(p99=200, drops=0.001)
    return steady(f"crowd {senders} gbps={gbps} {describe(keys)}", scenario, *bounds(keys), **limits)


def workload(mix, senders=16, load=80, pattern="incast", slack=1, classes=8, ms=None, **fabric):
    ms = ms or {"rpc-mix": 300, "hadoop": 1500}[mix]
    flow = dict(senders=senders, load=f"{load}%", pattern=pattern, stop=f"{scaled(ms):g}ms")
    scenario = table("", duration=f"{2 * ms}ms") + table("[network]", queueing="fifo", **fabric)
    scenario += table("[[flow]]", sizes=str(SCENARIOS / f"{mix}.csv"), **flow)

    def check(direction):
        flow = simulate(scenario, direction)["flows"][0]
        times = [row["p99_us"] for row in flow["by_size"]]
        limits = [slack * (50 + 3 * ideal) for ideal in IDEAL[mix][:classes]]
        worst = max(time / limit for time, limit in zip(times, limits))
        figures = f"{worst:.2f} of the bound  p99 " + " ".join(f"{time:.0f}" for time in times)
        return worst <= 1 and not flow["errors"] + flow["unfinished"], figures

    return f"sizes {mix} {senders} {pattern} load={load} {describe(fabric)}", scenario, check


def bulk(senders, size, **keys):
    groups = [dict(senders=1, size="60MB", in_flight=1), dict(senders=senders, size=size)]
    scenario = network(groups, scaled(60), **keys)

    def check(direction):
        share = simulate(scenario, direction)["flows"][0]["goodput_gbps"] / keys.get("gbps", 25)
        return share >= 0.08, f"the bulk call has {share:.3f} of the link"

    return f"bulk beside {senders} of {size} {describe(keys)}", scenario, check


def documented():
    for grants in [True, False]:
        for senders in [20, 50, 100]:
            yield incast(senders, 0.97, 0.98, 60, 0, grants=grants)
        yield incast(1000, 0.92, 0.95, 250, 0.001, ms=300, grants=grants)
        yield incast(100, 0.9, drops=0.05, buffer="128KB", grants=grants)
        yield incast(100, 0.9, jitter=20, grants=grants)
        for rtt in [5, 60, 300]:
            yield incast(1, 0.95, rtt=rtt, grants=grants)
    yield incast(5000, 0, size="16KiB", ms=3000, gbps=1, buffer="128KB")
    for mix in IDEAL:
        yield workload(mix)
    yield workload("hadoop", 32, 70, "all-to-all", slack=2, classes=6, ms=100)
    for senders, size in [(4, "1KB"), (16, "4KB"), (100, "1KB"), (100, "64KiB")]:
        yield bulk(senders, size)
    for keys in [{}, dict(receivers=4), dict(receivers=4, ecn="64KB")]:
        for senders in [1, 8]:
            for rtt in [6, 100]:
                for noise in [20, 50, 100, 200]:
                    yield jitter(senders, rtt, noise, **keys)
        for kind in [shallow, join, far, crowd]:
            yield kind(**keys)


def drawn(dice):
    pick = dice.choice
    while True:
        keys = dict(receivers=pick([0, 0, 2, 3, 8]), gbps=pick([10, 25, 40, 100]))
        keys["ecn"] = pick([None, None, "30KB", "100KB"])
        yield jitter(pick([1, 2, 5, 8, 12]), pick([6, 20, 50, 100]), dice.randint(10, 200), pick([None, "1MB"]), **keys)
        yield shallow(dice.randint(30, 300), buffer=pick(["128KB", "256KB"]), **keys)
        yield join(dice.randint(5, 40), dice.randint(20, 120), pick([50, 200, 400]), **keys)
        yield far(dice.randint(2, 8), dice.randint(2, 8), dice.randint(50, 400), **keys)
        yield bulk(dice.randint(2, 200), pick(["500B", "2KB", "16KB", "200KB"]), gbps=keys["gbps"])
        yield workload(pick(list(IDEAL)), pick([4, 8, 32, 64]), pick([50, 70, 80]), ms=500)


def curve():
    noises = [0, 10, 20, 35, 50, 75, 100, 150, 200, 300, 400]
    rows = {f"{count}, RTT {rtt} µs": (count, dict(rtt=rtt)) for count in [1, 8] for rtt in [6, 100]}
    rows["8, link speed unknown"] = (8, dict(known_link_rate=False))
    rows["8, on an uplink"] = (8, dict(receivers=4))
    rows["The same with ECN"] = (8, dict(receivers=4, ecn="64KB"))

    def cell(senders, keys, noise):
        scenario = network([dict(senders=senders, size="1MB")], 150, jitter=noise, **keys)
        runs = [simulate(scenario, direction) for direction in ["requests", "replies"]]
        use = min(run["uplink_utilization"] or run["utilization"] for run in runs)
        return f"{use:.2f}<br>{max(run['rtt_p99_us'] for run in runs):.0f}"

    print("| Jitter, µs | " + " | ".join(map(str, noises)) + " |\n" + "|---" * (len(noises) + 1) + "|")
    with ThreadPoolExecutor(cpu_count()) as pool:
        for name, (senders, keys) in rows.items():
            print(f"| {name} | " + " | ".join(pool.map(lambda noise: cell(senders, keys, noise), noises)) + " |")


def main():
    cases = drawn(random.Random(ARGS.seed)) if ARGS.search else documented()
    cases = (case for case in cases if re.search(ARGS.pattern, " ".join(case[0].split())))
    cases = [next(cases) for _ in range(ARGS.search)] if ARGS.search else list(cases)
    runs = [(case, direction) for case in cases for direction in ARGS.direction or ["requests", "replies"]]
    missed = 0
    with ThreadPoolExecutor(cpu_count()) as pool:
        results = pool.map(lambda run: run[0][2](run[1]), runs)
        for ((name, scenario, _), direction), (holds, figures) in zip(runs, results):
            print(f"{'ok ' if holds else 'OUT'} {' '.join(name.split()):58} {direction:8} {figures}", flush=True)
            missed += not holds
            if ARGS.show and not holds:
                print(scenario)
    print(f"simulated: {len(runs) - missed} of {len(runs)} runs are within bounds")
    return missed > 0


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("rondo")
parser.add_argument("pattern", nargs="?", default="")
parser.add_argument("--search", type=int, default=0)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--direction", action="append", choices=["requests", "replies"])
parser.add_argument("--short", action="store_true")
parser.add_argument("--show", action="store_true")
parser.add_argument("--curve", action="store_true")
ARGS = parser.parse_args()
sys.exit(curve() if ARGS.curve else main())
