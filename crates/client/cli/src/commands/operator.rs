//! `cloister operator`.

use cloister_client::project::parse_size;
use cloister_client::{Error, Result, body};
use cloister_crypto::PublicKey;
use cloister_wire::operator::{Admitted, Allowance, Order};
use cloister_wire::{Format, Label, Origin, limits};
use http::Method;
use serde_json::json;

use crate::Context;
use crate::output::complain;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let an owner deploy, or change their quotas
    Admit {
        /// Their key
        key: PublicKey,
        /// How many apps they may have
        #[arg(long, value_name = "N")]
        apps: Option<usize>,
        /// State for each of those [default: the nodes' --quota]
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        quota: Option<u64>,
    },
    /// Undo that. Their apps go on serving, and can still be moved or deleted
    Remove {
        /// Their key
        key: PublicKey,
    },
    /// List those owners
    Owners,
    /// Move each app whose owner has approved it to another cluster
    Upgrade {
        /// That cluster, as callers reach it
        #[arg(long, value_name = "URL")]
        to: Origin,
    },
    /// Make the CA's next key. `attest --ca-out` then writes both certificates
    PrepareCa,
    /// Have that key sign from now on. The `cloister` command follows by itself
    SwitchCa,
}

pub async fn operator(context: &Context, command: Command) -> Result<()> {
    let connection = context.connect().await?;
    let (order, done) = match command {
        Command::Admit { key, apps, quota: state } => {
            (Order::Admit(key, Some(Allowance { apps, state })), format!("{key} is admitted."))
        }
        Command::Remove { key } => (Order::Admit(key, None), format!("{key} is not admitted by an order.")),
        Command::PrepareCa => {
            (Order::PrepareCa, "The CA has a next key. Have callers renew their ca.pem, and then switch.".into())
        }
        Command::SwitchCa => (Order::SwitchCa, "The CA has a new key.".into()),
        Command::Owners => {
            return connection.get::<Admitted>("operator/owners").await?.into_iter().try_for_each(
                |(key, Allowance { apps, state })| {
                    let quotas = [
                        apps.map(|apps| format!(", {apps} apps")),
                        state.map(|bytes| format!(", {} each", limits::size(bytes))),
                    ];
                    context.output.report(
                        &json!({ "key": key, "apps": apps, "quota": state }),
                        format!("{key}{}", String::from_iter(quotas.into_iter().flatten())),
                    )
                },
            );
        }
        Command::Upgrade { to } => {
            let mut failed = None;
            for app in connection.get::<Vec<Label>>("operator/movable").await? {
                match super::upgrade::send(&connection, &app, &to).await {
                    Ok(moved) => {
                        context.output.report(&json!({ "app": app, "moved": moved }), format!("`{app}` has moved."))?
                    }
                    Err(error) => {
                        (complain(&Error::failed(format!("`{app}` stays: {error}"))), failed = Some(error.kind)).0
                    }
                }
            }
            return failed.map_or(Ok(()), |kind| Err(Error { kind, ..Error::failed("some apps have not moved") }));
        }
    };
    connection.ask(Method::POST, "operator/orders", body::full(order.encode()), limits::MIB).await?;
    context.output.report(&json!({ "done": true }), done)
}
