# Hosts in network namespaces around one switch, all removed on exit. A script that sources this
# first defines `fail`, and sets `prefix` for the namespaces' names.

work=$(mktemp -d)
namespaces=()

stop_jobs() {
    local running
    mapfile -t running < <(jobs -rp)
    [ ${#running[@]} = 0 ] || kill "${running[@]}" 2>/dev/null || true
    wait
}

clean_up() {
    stop_jobs
    for namespace in "${namespaces[@]}"; do ip netns delete "$namespace"; done
    rm -r "$work"
}
trap clean_up EXIT

add_namespace() {
    ip netns add "$prefix-$1"
    namespaces+=("$prefix-$1")
}

add_switch() {
    add_namespace switch
    ip -n "$prefix-switch" link add bridge0 up type bridge
}

# add_host NAME ADDRESS: a namespace, on the switch's port of the same name.
add_host() {
    add_namespace "$1"
    ip -n "$prefix-switch" link add "$1" type veth peer name eth0 netns "$prefix-$1"
    ip -n "$prefix-switch" link set "$1" master bridge0 up
    ip -n "$prefix-$1" address add "$2/24" dev eth0
    ip -n "$prefix-$1" link set eth0 up
}

# start HOST COMMAND...: runs it in the background.
start() { ip netns exec "$prefix-$1" "${@:2}" & }

# await_listeners HOST COUNT
await_listeners() {
    for _ in {1..100}; do
        [ "$(ss -N "$prefix-$1" -Hltun | wc -l)" -lt "$2" ] || return 0
        sleep 0.05
    done
    fail "the server did not start"
}
