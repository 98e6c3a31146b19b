//! `cloister logs`.

use std::time::Duration;

use cloister_client::{Client, Error, Kind, Result};
use cloister_wire::Label;
use cloister_wire::api::{Cause, LogLine};

use crate::Context;
use crate::output::{note, timestamp};

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// The app's name
    app: Label,
    /// Keep printing lines as they come
    #[arg(long, short)]
    follow: bool,
    /// A permit that the app's board has approved (may be repeated, for its copies)
    #[arg(long, value_name = "FILE", conflicts_with = "follow")]
    approved: Vec<std::path::PathBuf>,
}

pub async fn logs(context: &Context, Arguments { app, follow, approved }: Arguments) -> Result<()> {
    let client = context.client()?;
    let print = |line: &LogLine| context.output.report(line, in_words(line));
    let connection = context.permitted(&app, &approved).await?;
    // The end is fixed by the first page, or a busy app's log would never be done.
    let (mut from, mut end) = (0, u64::MAX);
    while from < end {
        let page = connection.logs(&app, from, false).await?;
        page.lines.iter().try_for_each(print)?;
        (from, end) = (page.next, end.min(page.end));
    }
    if follow { Err(self::follow(client, &app, from, print).await) } else { Ok(()) }
}

/// Prints an app's lines from a position on, through restarts of the node, until something else fails.
pub async fn follow(client: &Client, app: &Label, mut from: u64, print: impl Fn(&LogLine) -> Result<()>) -> Error {
    let (mut open, mut told) = (None, false);
    loop {
        let page = async {
            let connection = match open.take().filter(cloister_client::Connection::is_usable) {
                Some(connection) => connection,
                None => client.find(app).await?,
            };
            let page = connection.logs(app, from, true).await?;
            open = Some(connection);
            Ok::<_, Error>(page)
        };
        match page.await {
            Ok(page) => match page.lines.iter().try_for_each(&print) {
                Ok(()) => (from, told) = (page.next, false),
                Err(error) => return error,
            },
            Err(error @ Error { kind: Kind::Failed, cause: None | Some(Cause::Unavailable | Cause::Moved), .. }) => {
                if !std::mem::replace(&mut told, true) {
                    note(format!("warning: {error}; trying again"));
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
            Err(error) => return error,
        }
    }
}

pub fn in_words(LogLine { time_ms, function, source, text }: &LogLine) -> String {
    format!("{} {function} {source}: {text}", timestamp(*time_ms))
}
