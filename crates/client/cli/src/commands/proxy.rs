//! `cloister proxy`.

use std::net::SocketAddr;
use std::sync::Arc;

use cloister_client::{Client, Home, Result};

use crate::output::{line, note};
use crate::{Context, local, relay};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen, on loopback. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000", value_parser = local::parse_address)]
    listen: SocketAddr,
}

pub async fn proxy(context: &Context, Arguments { listen }: Arguments) -> Result<()> {
    let (listener, address) = relay::bind(listen).await?;
    let (client, stop) = (Client::new(Home::locate()?, context.cluster.as_deref())?, local::stop_signal()?);
    note(format!("Calls go to {}, in your name.", client.connect().await?.cluster().url));
    line(format!("ready http://{address}"))?;
    tokio::select! {
        never = relay::serve(listener, Arc::new(client)) => match never {},
        () = stop => Ok(()),
    }
}
