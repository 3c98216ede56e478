//! The classic BPF program that picks a datagram's socket among those that share a port.
//!
//! It returns an index, in the order of binding: each shard's normal socket, then its fill socket.

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ,
    BPF_JGE, BPF_JMP, BPF_LD, BPF_LDX, BPF_LEN, BPF_MEM, BPF_MISC, BPF_MOD, BPF_MSH, BPF_MUL,
    BPF_RET, BPF_RSH, BPF_ST, BPF_TAX, BPF_W, BPF_X, BPF_XOR, sock_filter,
};
use rondo_transport::steering::{ANY_SHARD, LEVEL_MASK, LEVEL_OFFSET, SHARD_OFFSET};

/// Plain offsets count from the UDP payload, and offsets from this one from the IP header.
const IP: u32 = libc::SKF_NET_OFF as u32;

fn op(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Runs `body` only if the accumulator passes `test` against `k`.
fn when(test: u32, k: u32, body: &[sock_filter]) -> Vec<sock_filter> {
    let past_body = op(BPF_JMP | BPF_JA, body.len() as u32);
    [&[sock_filter { jt: 1, ..op(BPF_JMP | test, k) }, past_body], body].concat()
}

/// Leaves in the accumulator a hash of the sender's address and port. The kernel's own would do,
/// but it spreads over fill sockets and departed shards too.
fn hash_of_source() -> Vec<sock_filter> {
    let mix_in = |at| {
        [
            op(BPF_MISC | BPF_TAX, 0),
            op(BPF_LD | BPF_W | BPF_ABS, IP + at),
            op(BPF_ALU | BPF_XOR | BPF_X, 0),
        ]
    };
    let v4_port = [op(BPF_LDX | BPF_B | BPF_MSH, IP), op(BPF_LD | BPF_H | BPF_IND, IP)];
    let v4 = [&v4_port[..], &mix_in(12)].concat();
    let v6_port = [op(BPF_LD | BPF_H | BPF_ABS, IP + 40)];
    let past_v4 = [op(BPF_JMP | BPF_JA, v4.len() as u32)];
    let v6 = [&v6_port[..], &mix_in(12), &mix_in(20), &past_v4].concat();

    let mut program = vec![op(BPF_LD | BPF_B | BPF_ABS, IP)];
    program.extend(when(BPF_JGE, 0x60, &v6));
    program.extend(v4);
    program.extend([op(BPF_ALU | BPF_MUL, 0x9e37_79b1), op(BPF_ALU | BPF_RSH, 16)]);
    program
}

/// `live` says which shards are still served. At least one is.
pub(crate) fn program(live: &[bool], fill: bool) -> Vec<sock_filter> {
    let sockets_per_shard = 1 + u32::from(fill);
    let departed = || (0..).zip(live).filter(|(_, live)| !**live).map(|(shard, _)| shard);

    // The hash picks the n-th of the live shards.
    let mut any_shard = match live.len() - departed().count() {
        1 => vec![op(BPF_LD | BPF_IMM, 0)],
        count => [hash_of_source(), vec![op(BPF_ALU | BPF_MOD, count as u32)]].concat(),
    };
    any_shard
        .extend(departed().flat_map(|shard| when(BPF_JGE, shard, &[op(BPF_ALU | BPF_ADD, 1)])));

    let mut steer = vec![op(BPF_LD | BPF_B | BPF_ABS, LEVEL_OFFSET as u32)];
    steer.push(op(BPF_ALU | BPF_AND, if fill { LEVEL_MASK.into() } else { 0 }));
    steer.extend(when(BPF_JGE, 1, &[op(BPF_LD | BPF_IMM, 1)]));
    steer.extend([op(BPF_ST, 0), op(BPF_LD | BPF_B | BPF_ABS, SHARD_OFFSET as u32)]);
    let forget_shard = [op(BPF_LD | BPF_IMM, ANY_SHARD.into())];
    steer.extend(departed().flat_map(|shard| when(BPF_JEQ, shard, &forget_shard)));
    steer.extend(when(BPF_JGE, live.len() as u32, &any_shard));
    steer.extend([
        op(BPF_ALU | BPF_MUL, sockets_per_shard),
        op(BPF_LDX | BPF_MEM, 0),
        op(BPF_ALU | BPF_ADD | BPF_X, 0),
        op(BPF_RET | BPF_A, 0),
    ]);

    let mut program = vec![op(BPF_LD | BPF_W | BPF_LEN, 0)];
    program.extend(when(BPF_JGE, SHARD_OFFSET as u32 + 1, &steer));
    let first_live = live.iter().take_while(|live| !**live).count() as u32;
    program.push(op(BPF_RET, first_live * sockets_per_shard));
    program
}
