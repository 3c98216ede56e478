//! How long a message takes on a link: `cargo run --example units -- 4MiB "25 Gbps"`.

use rondo_cli::units::{BitRate, Size, Time};

fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let size: Size = args.next().as_deref().unwrap_or("4MiB").parse()?;
    let rate: BitRate = args.next().as_deref().unwrap_or("25Gbit").parse()?;
    let nanos = size.bytes() as f64 * 8e9 / rate.bits_per_second() as f64;
    println!("{size} at {rate} takes {}", Time::from_nanos(nanos as u64));
    Ok(())
}
