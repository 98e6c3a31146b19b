//! Accepts a call: records it, and sends the envelopes of its first steps.

use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::{Digest, OpeningKey, PublicKey, Recipient, Sealed, random};
use cloister_wire::api::shared_header::IDEMPOTENCY_KEY;
use cloister_wire::api::{Cause, Problem, header};
use cloister_wire::queue::{CallInfo, Head, Order, RunId, Submission};
use cloister_wire::receipt::Salt;
use cloister_wire::run::{Phase, Progress, Record, Totals};
use cloister_wire::workflow::check_path;
use cloister_wire::{Format, Label, Verified, limits, unix_millis};
use http::Method;

use super::inspect::describe;
use super::repeat::{digest, reused, scope};
use super::rows::{Edit, Key, fields};
use super::{Queue, WHOLE, order};
use crate::Stage;

/// Who asks for a call.
pub enum Asker {
    /// A caller, with the key that its result is sealed to.
    Caller(PublicKey, Recipient),
    /// One of the app's triggers.
    Trigger(Label),
}

impl Queue {
    /// Accepts what a caller has signed and sealed, whoever brings it.
    pub async fn submit(&self, stage: &Arc<dyn Stage>, sealed: Sealed) -> Result<CallInfo, Problem> {
        let bad = |cause: &dyn std::fmt::Display| Cause::BadRequest.because(format!("bad submission: {cause}"));
        let open = |key, sealed| OpeningKey::new(key).open(self.address.1.submission_info(), &sealed);
        let opened = self.key.attempt(sealed, open).map_err(|cause| bad(&cause))?;
        let Submission { order, body } = Submission::decode(&opened).map_err(|cause| bad(&cause))?;
        drop(opened);
        // Headers take many times their bytes once they are read.
        if order.encode().len() as u64 > 2 * limits::HEADERS {
            return Err(long_head());
        }
        let Verified { signer, value: order, .. } = order.verify().map_err(|cause| bad(&cause))?;
        let (id, Order { cluster, app, window, mut head, reply_to, .. }) = (RunId::of(signer, &order), order);
        let mut headers = head.headers.parse().map_err(|cause| bad(&cause))?;
        if (cluster, app) != self.address {
            return Err(Cause::Forbidden.because("the request was signed for another cluster or app"));
        } else if head.body != Digest::of(&body) {
            return Err(bad(&"its body is not the one that was signed"));
        } else if window > unix_millis() / 1000 + limits::CLOCK_AHEAD {
            return Err(bad(&"your clock is over an hour ahead of the node's"));
        } else if reply_to.seal(id.result_info(), &[]).is_none() {
            return Err(bad(&"nothing can be sealed to its key"));
        }
        stage.authorise(signer, &mut headers).await?;
        head.headers = (&headers).into();
        let key = headers.contains_key(IDEMPOTENCY_KEY).then(|| scope("queued", Some(signer), &headers));
        self.accept(stage, id, Asker::Caller(signer, reply_to), key, head, body).await
    }

    /// Records a call, unless one with that id or that idempotency key is known. Returns once that is durable.
    pub async fn accept(
        &self,
        stage: &Arc<dyn Stage>,
        id: RunId,
        asker: Asker,
        key: Option<Digest>,
        head: Head,
        body: Bytes,
    ) -> Result<CallInfo, Problem> {
        let edit = self.edit().await?;
        if let Some(known) = edit.known(id, key, &head).await? {
            return edit.commit().await.map(|()| known);
        }
        let totals = edit.totals().await?;
        drop(edit);
        admit(&**stage, id, &asker, &head, body.len(), &totals)?;
        let under_way = || Cause::Unavailable.because("the same request is being recorded");
        let occupied = self.occupy(id, WHOLE).ok_or_else(under_way)?;
        let (size, input) = (body.len(), self.pack(id, body).await?);

        // Asked again with the turn, which a change of the app's version takes too.
        let (edit, stage) = (self.edit().await?, &stage.at(None)?);
        if let Some(known) = edit.known(id, key, &head).await? {
            return edit.commit().await.map(|()| known);
        }
        admit(&**stage, id, &asker, &head, size, &edit.totals().await?)?;
        let ((version, manifest), mut head) = (stage.current(), head);
        let mut headers = head.headers.parse().map_err(|cause| Cause::BadRequest.because(cause))?;
        if headers.remove(header::VERSION).is_some_and(|pinned| pinned != version.to_string()) {
            return Err(Cause::WrongVersion.because("the app no longer runs the version that you pinned"));
        }
        head.headers = (&headers).into();
        let workflow = manifest.plan(&head.target).ok_or_else(|| unknown(&head.target))?;
        let progress = |name| Progress { name, attempts: 0, trail: None, phase: Phase::Waiting };
        let steps = workflow.steps.iter().map(|step| progress(step.name.clone())).collect();
        let (caller, trigger) = match asker {
            Asker::Caller(caller, reply_to) => (Some((caller, reply_to)), None),
            Asker::Trigger(name) => (None, Some(name)),
        };
        let (input, salt, accepted_ms) = (edit.keep(id, input).await?, Salt(random()), unix_millis());
        let mut record = Record {
            version,
            caller,
            trigger,
            key,
            window: id.window(),
            head,
            input,
            salt,
            accepted_ms,
            steps,
            error: None,
            result: None,
        };
        let owed = order::advance(id, &mut record, &workflow);
        edit.count(|totals| *totals.open.entry(version).or_default() += 1).await?;
        if let Some((caller, _)) = caller {
            edit.mark(Key::Caller(caller, Some(id))).await?;
        }
        if let Some(key) = key {
            edit.write(Key::Repeat(key), Some(id.0.to_vec().into())).await?;
        }
        edit.save(id, &record, &owed).await?;
        edit.commit().await?;
        drop(occupied);
        // The call is accepted. What cannot be sent now stays owed.
        let _ = self.send(stage, id, &record, &owed).await;
        Ok(describe(id, &record))
    }

    /// Checks that the queue could take a call, before anything is spent on one.
    pub async fn check_room(&self, stage: &dyn Stage) -> Result<(), Problem> {
        check_room(stage, &self.rows().totals().await?)
    }
}

impl Edit<'_> {
    async fn known(&self, asked: RunId, key: Option<Digest>, head: &Head) -> Result<Option<CallInfo>, Problem> {
        let earlier = if let Some(key) = key { self.bytes(Key::Repeat(key)).await? } else { None };
        let id = earlier.map_or(Ok(asked), |id| fields(&id).map(|([], id)| RunId(id)))?;
        let Some(mut record) = self.record(id).await? else { return Ok(None) };
        // An event is known by its source and id alone, and no host can replay it.
        if record.caller.is_some() && digest(&record.head) != digest(head) {
            return Err(reused());
        } else if record.caller.is_some() && asked.window() > record.window {
            // Once the call is forgotten, this repeat of it must be refused too.
            record.window = asked.window();
            if let Some((_, until)) = &mut record.result {
                *until = (*until).max(1000 * (asked.window() + 1));
                self.mark(Key::Expiry(Some((*until, id)))).await?;
            }
            self.save(id, &record, &[]).await?;
        }
        Ok(Some(describe(id, &record)))
    }
}

fn long_head() -> Problem {
    Cause::TooLarge.because(format!("the path and headers are over the limit of {}", limits::size(limits::HEADERS)))
}

fn unknown(target: &Label) -> Problem {
    Cause::NotFound.because(format!("the app has no function or workflow `{target}`"))
}

fn admit(
    stage: &dyn Stage,
    id: RunId,
    asker: &Asker,
    head: &Head,
    bytes: usize,
    totals: &Totals,
) -> Result<(), Problem> {
    let (_, manifest) = stage.current();
    if let Asker::Caller(..) = asker {
        manifest.check_reachable(&head.target)?;
    }
    manifest.plan(&head.target).ok_or_else(|| unknown(&head.target))?;
    check_path(&head.path).map_err(|cause| Cause::BadRequest.because(cause))?;
    head.method.parse::<Method>().map_err(|cause| Cause::BadRequest.because(cause))?;
    if head.encode().len() as u64 > limits::HEADERS {
        Err(long_head())
    } else if bytes as u64 > limits::QUEUED_BODY {
        let limit = limits::size(limits::QUEUED_BODY);
        Err(Cause::TooLarge.because(format!("the body is over the limit of {limit} for a queued call")))
    } else if id.window() < totals.floor {
        Err(Cause::Forbidden
            .because("the request's window is closed: it is older than the app's `keep`, or your clock is behind"))
    } else {
        check_room(stage, totals)
    }
}

fn check_room(stage: &dyn Stage, totals: &Totals) -> Result<(), Problem> {
    let limit = match stage.current().1.queue.limit {
        limit if totals.open.values().sum::<u32>() >= limit => format!("{limit} calls"),
        _ if totals.bytes >= limits::QUEUE_BYTES => {
            format!("{} of requests and results", limits::size(limits::QUEUE_BYTES))
        }
        _ => return Ok(()),
    };
    Err(Cause::OverLimit.because(format!("the app's queue is at its limit of {limit}")))
}
