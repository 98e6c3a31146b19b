//! `cloister secret`.

use std::io::{IsTerminal, Read};

use cloister_client::{Error, Result};
use cloister_wire::manifest::check_secret_name;
use cloister_wire::{Label, limits};

use crate::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set or replace a secret. Its value is read from stdin, less one final line end
    Set {
        /// The app's name
        app: Label,
        /// The secret's name, as the manifest's `secrets` lists it
        name: String,
    },
}

pub async fn secret(context: &Context, Command::Set { app, name }: Command) -> Result<()> {
    check_secret_name(&name).map_err(Error::usage)?;
    let client = context.client()?;
    let value = read_value(&name)?;
    let info = client.connect().await?.set_secret(&app, &name, &value).await?;
    context.output.report(&info, format!("Set the secret `{name}` of `{app}`."))
}

fn read_value(name: &str) -> Result<String> {
    let unreadable = |cause| Error::usage(format!("cannot read the secret from stdin: {cause}"));
    let mut bytes = Vec::new();
    if std::io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        terminal.write_str(&format!("Value of `{name}`: ")).map_err(unreadable)?;
        bytes = terminal.read_secure_line().map_err(unreadable)?.into();
    } else {
        std::io::stdin().take(2 * limits::SECRET).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    // Editors and `echo` add these, and they are never part of a password.
    let value = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let value = value.strip_suffix(b"\r\n").or(value.strip_suffix(b"\n")).unwrap_or(value);
    if value.is_empty() {
        return Err(Error::usage("the secret is empty").help("pipe its value to stdin"));
    }
    if value.len() as u64 > limits::SECRET {
        return Err(Error::usage(format!("the secret is over the limit of {}", limits::size(limits::SECRET))));
    }
    let binary = |_| Error::usage("the secret is not text in UTF-8").help("encode it first, with `base64` for one");
    String::from_utf8(value.into()).map_err(binary)
}
