//! `cloister call --async`, `result` and `calls`.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use cloister_client::body::Body;
use cloister_client::{Connection, Error, Kind, Result, Target, Ticket, write_whole};
use cloister_crypto::{Hasher, PublicKey};
use cloister_verify::{Expected, Policy, Refusal};
use cloister_wire::api::{Cause, Problem, header};
use cloister_wire::queue::{CallInfo, Status};
use cloister_wire::receipt::{CallId, Receipt};
use cloister_wire::{Label, limits};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::json;

use crate::Context;
use crate::output::{self, note, spinner, timestamp};

/// How long `result --wait` goes on while no node answers, or none knows the call.
const PATIENCE: u32 = 60;

pub async fn submit(
    context: &Context,
    target: &Target,
    owner: Option<PublicKey>,
    inbox: Option<String>,
    request: Request<Body>,
) -> Result<()> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, limits::QUEUED_BODY as usize).collect().await.map_err(|cause| match cause
        .is::<LengthLimitError>(
    ) {
        true => Error::usage(format!(
            "the body is over the limit of {} for a queued call",
            limits::size(limits::QUEUED_BODY)
        )),
        false => Error::usage(format!("cannot read the body: {cause}")),
    })?;
    let (client, request) = (context.client()?, Request::from_parts(head, body.to_bytes()));
    let submit = async |connection: Connection| {
        connection.learn_inbox(&target.app, owner).await?;
        let call = client.of(&target.app)?.seal(target, owner, request.clone())?;
        let unsure = format!("if the node did record it, its id is {}", call.ticket);
        let recorded =
            connection.submit(&call).await.map_err(|it| if it.cause.is_none() { it.help(unsure) } else { it })?;
        Ok((Ticket { id: recorded.id, ..call.ticket }, recorded.status))
    };
    let (ticket, status) = match (client.find(&target.app).await, inbox) {
        (Ok(connection), _) => match submit(connection).await {
            Err(Error { moved: Some(_), .. }) => submit(client.find(&target.app).await?).await?,
            submitted => submitted?,
        },
        (Err(Error { kind: Kind::Failed, .. }), Some(url)) => {
            let call = client.of(&target.app)?.seal(target, owner, request)?;
            let left = cloister_host::leave_at_inbox(&url, call.queue, &call.submission);
            left.map_err(|cause| {
                Error::failed(format!("no node answers, and {url} did not take the request: {cause}"))
            })?;
            note("No node answers. The request is submitted to the host, and not yet accepted.");
            (call.ticket, Status::Submitted)
        }
        (Err(error), _) => return Err(error),
    };
    context.output.report(&json!({ "id": ticket.to_string(), "status": status }), &ticket)
}

#[derive(clap::Args)]
pub struct ResultArguments {
    /// The id that `call --async` printed
    id: Ticket,
    /// Wait until the call has ended
    #[arg(long)]
    wait: bool,
    /// Write its receipt to this file
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
}

pub async fn result(
    context: &Context,
    ResultArguments { id: ticket, wait, receipt: path }: ResultArguments,
) -> Result<()> {
    let (connection, call) = ended(context, &ticket, wait).await?;
    let answer = connection.result(&ticket.app, &call).await?;
    let bytes = answer.receipt.unwrap_or_default();
    let (receipt, mut output) = (Receipt::decode(&bytes).map_err(Refusal::from)?, Hasher::default());
    output.update(&answer.body);
    // It may have ended on the cluster that the app has come from.
    let policy = Policy { cluster: None, ..connection.cluster().policy.clone() };
    let stated = policy.verify_receipt(&receipt, Expected { output: Some(output), ..Expected::default() })?;
    if (stated.app, stated.claims.call) != (connection.identify(&ticket.app, None).await?, CallId(ticket.id.0).digest())
    {
        return Err(Error::trust("the node gave the result of another call"));
    }
    path.map(|path| write_whole(&path, &bytes)).transpose()?;
    if answer.headers.parse().is_ok_and(|headers| headers.contains_key(header::PROBLEM)) {
        let problem: Problem = serde_json::from_slice(&answer.body).map_err(Error::failed)?;
        return Err(Error::from(problem).help(format!("the call has failed for good, at attempt {}", call.attempts)));
    }
    deliver(&answer.body, answer.status)
}

fn deliver(body: &Bytes, status: u16) -> Result<()> {
    output::write(body)?;
    match StatusCode::from_u16(status).map_err(Error::failed)? {
        status if status.is_client_error() => Err(Error::failed(format!("the function answered {status}"))),
        _ => Ok(()),
    }
}

/// A node may restart meanwhile, or may have yet to take the call from its host.
async fn ended(context: &Context, ticket: &Ticket, wait: bool) -> Result<(Connection, CallInfo)> {
    let (client, _waiting, mut failures) = (context.client()?, wait.then(|| spinner("Waiting for the call")), 0);
    loop {
        let asked = async {
            let connection = client.find(&ticket.app).await?;
            connection.status(ticket, wait).await.map(|call| (connection, call))
        };
        match asked.await {
            Ok((connection, call)) if call.kept_until_ms.is_some() => return Ok((connection, call)),
            Ok(_) if wait => failures = 0,
            Ok((_, call)) => {
                return Err(
                    Error::failed(format!("the call has not ended: it is {}", state(&call))).help("pass --wait")
                );
            }
            Err(Error {
                kind: Kind::Failed,
                cause: None | Some(Cause::NotFound | Cause::Unavailable | Cause::Moved),
                ..
            }) if wait && failures < PATIENCE => {
                failures += 1;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Err(error) => return Err(error),
        }
    }
}

#[derive(clap::Args)]
pub struct ListArguments {
    /// The app's name
    app: Label,
    /// Only those that have failed for good
    #[arg(long)]
    failed: bool,
}

pub async fn list(context: &Context, ListArguments { app, failed }: ListArguments) -> Result<()> {
    let (connection, mut after, mut is_empty) = (context.find(&app).await?, None, true);
    connection.learn_inbox(&app, None).await?;
    while let page @ [.., last] = &connection.calls(&app, after).await?[..] {
        after = Some(last.id);
        for call in page.iter().filter(|call| !failed || call.status == Status::Failed) {
            let (ticket, mut json) = (Ticket { app: app.clone(), id: call.id }, json!(call));
            json["id"] = ticket.to_string().into();
            let by = call.trigger.as_ref().map(|name| format!(" by trigger `{name}`")).unwrap_or_default();
            context.output.report(
                &json,
                format!("{ticket}  {}  {}{by}  {}", timestamp(call.accepted_ms), call.target, state(call)),
            )?;
            is_empty = false;
        }
    }
    if is_empty {
        note("There are no such calls.");
    }
    Ok(())
}

fn state(call: &CallInfo) -> String {
    let status = format!("{:?}", call.status).to_lowercase();
    match call.error.as_ref().filter(|_| matches!(call.status, Status::Retrying | Status::Failed)) {
        Some(error) => format!("{status} after attempt {}: {}", call.attempts, error.replace('\n', " ")),
        None => status,
    }
}
