//! Reads, writes and erases an app's buckets from outside its functions.

use bytes::Bytes;
use cloister_crypto::Digest;
use cloister_state::Session;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::manifest::Consistency::Strong;
use cloister_wire::rules::Right;
use cloister_wire::state::{Found, QUEUE_ROWS, Query, Read, Section, check_row};
use cloister_wire::{Format, Label, limits};
use http::HeaderMap;
use hyper::body::{Body, Incoming};

use super::connection::Connection;
use super::routes::{Answer, BINARY, decode, typed};
use crate::worker::Release;

fn bucket(key: &[u8]) -> Option<Label> {
    Section::split(key).map(|(bucket, ..)| bucket)
}

pub async fn query(connection: &Connection, release: &Release, headers: &HeaderMap, body: Incoming) -> Answer {
    let (app, key, session) =
        (&release.app, connection.known_caller(headers)?, Session::new(release.tenant.state.clone()));
    // Only the body says which right it takes. A stranger does not get to make the node hold a large one.
    if body.size_hint().upper().is_none_or(|bytes| bytes > 4 * limits::KEY) {
        connection.check_right(app, key, Right::Export).or_else(|_| connection.check_right(app, key, Right::Import))?;
    }
    if release.current().is_none() {
        // Else an app that is then sealed would not begin empty.
        return Err(Cause::NotFound.because(format!("app `{}` has no state until it is deployed", app.name)));
    }
    let query: Query = decode(body, limits::FRAME).await?;
    let (right, touched) = match &query {
        Query::Read(Read::Key(key) | Read::Range { prefix: key, .. }) => (Right::Export, bucket(key)),
        Query::Erase(bucket, _) => (Right::Import, Some(bucket.clone())),
        Query::Write(writes) => {
            let check = |(key, value): &(Bytes, Option<Bytes>)| check_row(key, value.as_deref());
            writes.iter().try_for_each(check).map_err(|cause| Cause::Invalid.because(cause))?;
            let first = writes.first().and_then(|(key, _)| bucket(key));
            (Right::Import, first.filter(|first| writes.iter().all(|(key, _)| bucket(key).as_ref() == Some(first))))
        }
    };
    let named = |query: &Query| match query {
        Query::Read(Read::Range { .. }) => Digest::labelled("", &[&app.id.0, &query.encode()]),
        _ => Digest([0; 32]),
    };
    connection.exercise(&connection.renew(release)?.app, (key, right), touched, named(&query)).await?;
    let found = match query {
        // The rows of the queue hold its callers' data, and are no bucket's.
        Query::Read(Read::Key(key)) if key.first() == Some(&QUEUE_ROWS) => Found::default(),
        Query::Read(Read::Range { prefix, from, limit, values }) => {
            let page = |from| Read::Range { prefix: prefix.clone(), from, limit, values };
            let found = session.read(Strong, &page(from.max(vec![QUEUE_ROWS + 1].into()))).await?;
            found.next.iter().for_each(|next| connection.expect(key, named(&Query::Read(page(next.clone())))));
            found
        }
        Query::Read(read) => session.read(Strong, &read).await?,
        Query::Write(writes) => session.commit(Strong, Vec::new(), writes).await.map(|_| Found::default())?,
        Query::Erase(bucket, prefix) => {
            let count = erase(release, &bucket, &prefix).await?.to_be_bytes().to_vec();
            Found { entries: vec![(Bytes::new(), count.into())], next: None }
        }
    };
    session.settle().await?;
    Ok(typed(BINARY, found.encode()))
}

async fn erase(release: &Release, bucket: &Label, start: &[u8]) -> Result<u64, Problem> {
    let (state, mut count) = (&release.tenant.state, 0);
    let session = Session::new(state.clone());
    // The leader first has to hear of what other workers have written to eventual buckets.
    state.gather().await?;
    for section in [Section::Values, Section::Arrays] {
        let (prefix, mut next) = (section.key(bucket, start), Some(Bytes::new()));
        // An array's key ends in the number of a chunk, which is no part of its name.
        let least = prefix.len() + if section == Section::Arrays { 4 } else { 0 };
        while let Some(from) = next {
            let page = Read::Range { prefix: prefix.clone(), from, limit: limits::SCAN, values: false };
            let found = session.read(Strong, &page).await?;
            let deletes = Vec::from_iter(
                found.entries.into_iter().filter(|(key, _)| key.len() >= least).map(|(key, _)| (key, None)),
            );
            (count, next) = (count + deletes.len() as u64, found.next);
            session.commit(Strong, Vec::new(), deletes).await?;
        }
    }
    session.settle().await?;
    Ok(state.rewrite().await.map(|()| count)?)
}
