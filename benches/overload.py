#!/usr/bin/env python3
"""Overloads a `rondo serve` on loopback, and checks that it stays useful: see docs/reliability.md.

usage: benches/overload.py RONDO [PATTERN] [--caller RONDO]

PATTERN is a regular expression that picks cases by name. `--caller` has another build make the
calls of the case `retries`. It exits 1 if any case is out of bounds.
"""

import argparse
import json
import re
import struct
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

LOAD_SECONDS = 5
# How long after the load has ended the latency is measured again.
REST_SECONDS = 0.5
SLEEP_METHOD = "2"


@contextmanager
def serving(workers=4):
    command = [options.rondo, "serve", "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", f"--workers={workers}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.address, server.metrics = (server.stdout.readline().split()[-1] for _ in range(2))
            yield server
        finally:
            server.kill()


def start_bench(server, flags):
    command = [options.rondo, "bench", server.address, "--json", "--warm-up=0", *flags.split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(run):
    report, said = run.communicate(timeout=120)
    if not report:
        sys.exit(f"overload.py: bench gave no report: {said}")
    return json.loads(report)


def bench(server, flags):
    return finish(start_bench(server, flags))


def goodput(workload, workers, work_ms, deadline_ms, times, sessions):
    """Offers so many times the server's capacity, which a closed loop with no deadline measures."""
    handlers = workers if workload == "sleep" else 1
    calls = f"--workload {workload} --work {work_ms}ms"
    with serving(workers) as server:
        capacity = bench(server, f"{calls} --in-flight {4 * handlers} --duration 2s")["calls_per_second"]
        probe = f"{calls} --in-flight 1 --calls 5"
        usual = bench(server, probe)["p50_us"]
        rate = round(times * capacity)
        # Enough places that the generator never holds a call back.
        places = min(max(4096, 2 * rate * deadline_ms // 1000), 4096 * sessions)
        flags = f"--rate {rate} --call-timeout {deadline_ms}ms --sessions {sessions} --in-flight {places}"
        load = start_bench(server, f"{calls} {flags} --duration {LOAD_SECONDS}s")
        # Its client lives on while it has calls open, so what those leave queued is in the way.
        time.sleep(LOAD_SECONDS + REST_SECONDS)
        after, load = bench(server, probe), finish(load)
    share = load["calls"] / (capacity * max(LOAD_SECONDS, load["seconds"]))
    slowdown = after["max_us"] / usual
    text = (f"{share:.0%} of {capacity:.0f} calls/s; {load['overloaded']} refused, {load['timed_out']} timed out, "
            f"{load['unsent']} unsent; then {after['max_us'] / 1e3:.1f} ms at most, usually {usual / 1e3:.1f}")
    return share >= 0.85 and slowdown <= 2 and after["errors"] == 0, text


def retries():
    """Forty callers repeat a call of 200 ms for five seconds, and wait 500 ms for each try."""
    with serving() as server:
        command = [options.caller or options.rondo, "call", server.address, SLEEP_METHOD, "--timeout=500ms"]
        end = time.monotonic() + 5

        def caller(_):
            successes = 0
            while time.monotonic() < end:
                call = subprocess.run(command, input=struct.pack("<Q", 200_000_000), capture_output=True)
                successes += call.returncode == 0 and time.monotonic() < end
                time.sleep(0.02 if call.returncode else 0)
            return successes

        with ThreadPoolExecutor(40) as callers:
            successes = sum(callers.map(caller, range(40)))
        after = bench(server, "--workload sleep --work 200ms --calls 1")["max_us"] / 1e3
    return successes >= 80 and after < 500, f"{successes} of a possible 100 succeed; the next takes {after:.0f} ms"


def backlog():
    """One client queues three seconds of inline handlers, and another calls meanwhile."""
    with serving() as server:
        load = start_bench(server, "--workload spin --work 10ms --in-flight 300 --calls 300")
        time.sleep(0.3)
        other, load = bench(server, "--in-flight 1 --duration 2s"), finish(load)
    text = f"{load['calls']} of 300 succeed; the other's echoes take {other['max_us'] / 1e3:.0f} ms at most"
    return load["errors"] + other["errors"] == 0, text


def killed():
    """The server is killed while a call waits for its reply."""
    delays = []
    for wait in (0.3 + 0.017 * step for step in range(10)):
        with serving() as server:
            call = start_bench(server, "--workload sleep --work 5s --calls 1")
            time.sleep(wait)
            server.kill()
            start = time.monotonic()
            finish(call)
            delays.append((time.monotonic() - start) * 1e3)
    return max(delays) < 300, f"the caller has exited after {min(delays):.0f} to {max(delays):.0f} ms, in ten tries"


def exits():
    """A client with 60,000 sessions exits."""
    left = []
    with serving() as server:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(16):
            bench(server, "--idle-sessions 59999 --calls 1")
            time.sleep(0.2)
            page = direct.open(server.metrics).read().decode()
            left.append(int(re.search(r"^rondo_sessions{.*} (\d+)", page, re.MULTILINE)[1]))
    return max(left) == 0, f"at most {max(left)} sessions stay open at the server, in 16 tries"


def cases():
    for settings in [
        ("sleep", 4, 10, 100, 10, 1),
        ("sleep", 4, 10, 100, 10, 200),
        ("sleep", 4, 10, 100, 2, 1),
        ("sleep", 4, 10, 100, 50, 1),
        ("sleep", 4, 10, 15, 10, 1),
        ("sleep", 4, 10, 25, 10, 1),
        ("sleep", 4, 10, 2000, 10, 4),
        ("sleep", 4, 1, 10, 10, 1),
        ("sleep", 4, 1, 1000, 10, 20),
        ("sleep", 4, 200, 500, 10, 40),
        ("sleep", 4, 200, 250, 10, 1),
        ("sleep", 1, 10, 50, 10, 1),
        ("sleep", 64, 20, 100, 10, 8),
        ("spin", 4, 10, 100, 10, 1),
        ("spin", 4, 10, 25, 10, 1),
        ("spin", 4, 1, 20, 10, 200),
        ("spin", 4, 0.1, 10, 10, 8),
        ("spin", 4, 10, 2000, 10, 4),
    ]:
        workload, workers, work, deadline, times, sessions = settings
        handlers = f"{workers} workers" if workload == "sleep" else "inline"
        name = f"{handlers}, {work} ms, deadline {deadline} ms, {times} times, {sessions} sessions"
        yield name, partial(goodput, *settings)
    yield from ((case.__name__, case) for case in (retries, backlog, killed, exits))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("rondo")
parser.add_argument("pattern", nargs="?", default="")
parser.add_argument("--caller")
options = parser.parse_args()
chosen = [(name, case) for name, case in cases() if re.search(options.pattern, name)]
if not chosen:
    sys.exit(f"overload.py: no case matches '{options.pattern}'")
misses = 0
for name, case in chosen:
    is_within, text = case()
    misses += not is_within
    print(f"{'ok  ' if is_within else 'MISS'} {name}: {text}", flush=True)
sys.exit(misses > 0)
