//! All of `cloister-node`, but on the stand-in devices of the test that started it.

use cloister_tests::stand_in::remote::{Remote, SOCKET};

fn main() -> std::process::ExitCode {
    cloister_node::main(std::sync::Arc::new(Remote(std::env::var_os(SOCKET).unwrap_or_default().into())))
}
