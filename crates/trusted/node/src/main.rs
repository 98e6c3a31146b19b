//! `cloister-node`: the measured program, and all that anyone has to trust.

#![forbid(unsafe_code)]

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cloister_node::main(std::sync::Arc::new(cloister_tee::Machine))
}
