//! Generates the code that the `grpc` program runs over both transports.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/bin/grpc/bench.proto");
    #[cfg(feature = "grpc")]
    tonic_prost_build::configure()
        .bytes(".")
        .compile_fds(protox::compile(["bench.proto"], ["src/bin/grpc"])?)?;
    Ok(())
}
