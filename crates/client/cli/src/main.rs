//! The `cloister` program: the command line for owners and callers, and the host for operators.

#![forbid(unsafe_code)]

mod commands;
mod local;
mod output;
mod relay;
mod toolchain;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use cloister_client::{Client, Connection, Error, Home, Result};
use commands::{
    apps, attest, build, call, deploy, dev, doctor, evidence, inbox, kv, logs, measure, new, proxy, queue, receipt,
    run, secret, status, up,
};
use output::Output;

/// Confidential serverless computing.
#[derive(Parser)]
#[command(name = "cloister", version)]
#[command(after_help = "Exit codes: 0 done, 1 the function or the request failed, 2 bad usage or a bad file, \
                        3 a check of trust failed.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The saved cluster to use, in place of the current one
    #[arg(long, global = true, value_name = "NAME", display_order = 100)]
    cluster: Option<String>,
    /// Report in JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Make an app from a template
    New(new::Arguments),
    /// Run each function's `build` command
    Build(build::Arguments),
    /// Serve an app on a private `sim` node, and redeploy it when its files change
    Dev(dev::Arguments),
    /// Run a host and its node in the foreground
    Up(Box<up::Arguments>),
    /// Take sealed requests for a node that is not up, in the foreground
    Inbox(inbox::Arguments),
    /// Check a cluster's evidence, and save it as the current cluster
    Attest(attest::Arguments),
    /// Show a cluster's nodes, their measurements and their lag
    Status,
    /// Deploy an app, or one WebAssembly file
    Deploy(deploy::Arguments),
    /// Call a function or a workflow, and write its answer to stdout
    Call(call::Arguments),
    /// Write the answer of a queued call to stdout
    Result(queue::ResultArguments),
    /// List your queued calls of an app, or all if it is yours
    Calls(queue::ListArguments),
    /// Run a WASI command once, in the sandbox of a throw-away `sim` node
    Run(run::Arguments),
    /// Carry plain HTTP from loopback to the cluster, attested and as you
    Proxy(proxy::Arguments),
    /// Check a proof, with no network
    #[command(subcommand)]
    Verify(Verify),
    /// Say which platforms this machine offers, and what is missing
    Doctor,
    /// Compute an image's measurements, as a trust policy
    Measure(measure::Arguments),
    /// Sign the nodes of a policy as a release, with your key
    SignRelease(measure::ReleaseArguments),
    /// Print your public key
    Whoami,
    /// Manage an app's secrets
    #[command(subcommand)]
    Secret(secret::Command),
    /// Read and write an app's buckets
    #[command(subcommand)]
    Kv(kv::Command),
    /// Forget what you have seen of an app, after its node was refused for having lost it
    AcceptLoss(kv::Loss),
    /// List your apps
    Apps,
    /// Print what an app's functions wrote
    Logs(logs::Arguments),
    /// Return an app to the version before its current one
    Rollback(apps::App),
    /// Remove an app's code, secrets, state and logs
    Delete(apps::App),
    /// Let a frozen app go on after its cluster has lost its witnesses, from whatever its host has kept
    NewEra(apps::App),
    /// Print a script that completes commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum Verify {
    /// Check a receipt, with no network and no saved cluster
    Receipt(receipt::Arguments),
    /// Check evidence from SEV-SNP, TDX, SGX or Nitro
    Evidence(evidence::Arguments),
}

/// What the flags that every command shares have chosen.
struct Context {
    cluster: Option<String>,
    output: Output,
}

impl Context {
    fn client(&self) -> Result<Client> {
        Client::new(Home::locate()?, self.cluster.as_deref())
    }

    async fn connect(&self) -> Result<Connection> {
        self.client()?.connect().await
    }
}

async fn dispatch(Arguments { command, cluster, json }: Arguments) -> Result<ExitCode> {
    let context = &Context { cluster, output: Output { json } };
    match command {
        Command::New(arguments) => new::new(context, arguments),
        Command::Build(arguments) => build::build(context, arguments).await,
        Command::Dev(arguments) => dev::dev(arguments).await,
        Command::Up(arguments) => up::up(*arguments).await,
        Command::Attest(arguments) => attest::attest(context, arguments).await,
        Command::Deploy(arguments) => deploy::deploy(context, arguments).await,
        Command::Call(arguments) => call::call(context, arguments).await,
        Command::Result(arguments) => queue::result(context, arguments).await,
        Command::Calls(arguments) => queue::list(context, arguments).await,
        Command::Inbox(arguments) => inbox::inbox(arguments).await,
        Command::Run(arguments) => return run::run(arguments).await,
        Command::Proxy(arguments) => proxy::proxy(context, arguments).await,
        Command::Verify(Verify::Receipt(arguments)) => receipt::verify(context, arguments),
        Command::Verify(Verify::Evidence(arguments)) => evidence::verify(context, arguments),
        Command::Doctor => doctor::doctor(context),
        Command::Measure(arguments) => measure::measure(context, arguments),
        Command::SignRelease(arguments) => measure::sign_release(context, arguments),
        Command::Whoami => {
            let key = Home::locate()?.key()?.public();
            context.output.report(&serde_json::json!({ "key": key }), key)
        }
        Command::Secret(command) => secret::secret(context, command).await,
        Command::Kv(command) => kv::kv(context, command).await,
        Command::AcceptLoss(loss) => kv::accept_loss(context, loss),
        Command::Status => status::status(context).await,
        Command::NewEra(app) => apps::new_era(context, app).await,
        Command::Apps => apps::list(context).await,
        Command::Logs(arguments) => logs::logs(context, arguments).await,
        Command::Rollback(app) => apps::rollback(context, app).await,
        Command::Delete(app) => apps::delete(context, app).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cloister", &mut script);
            output::write(&script)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::failed);
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(dispatch(arguments));
        // A read of stdin cannot be cancelled, and must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::from(error.kind as u8)
    })
}

#[test]
fn the_flags_do_not_clash() {
    Arguments::command().debug_assert();
}
