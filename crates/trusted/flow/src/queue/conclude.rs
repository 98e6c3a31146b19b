//! What follows a commit: the next envelopes, or the call's result. Each stays owed until it is done.

use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::{Digest, random};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::queue::RunId;
use cloister_wire::receipt::{CallId, Claims, Opening, Part, Salt, Stream};
use cloister_wire::rules::Right;
use cloister_wire::run::{Phase, Record};
use cloister_wire::{limits, unix_millis};
use http::Response;

use super::rows::{Key, fields};
use super::{Queue, WHOLE, order, parcels};
use crate::graph::nothing;
use crate::{Held, Stage};

impl Queue {
    /// Does what a crash or a failure has left owed, for one call or for all.
    pub(super) async fn pay(&self, stage: &Arc<dyn Stage>, only: Option<RunId>) -> Result<(), Problem> {
        let (rows, from) = (self.rows(), Key::Owed(only.map(|id| (id, 0))).bytes());
        let mut paid = Ok(());
        for key in rows.keys(Key::Owed(None), from, limits::SCAN).await? {
            let (id, step) = fields(&key).map(|(id, step)| (RunId(id), u32::from_be_bytes(step)))?;
            if only.is_some_and(|only| only != id) {
                break;
            }
            let record = rows.record(id).await?;
            rows.settle().await?;
            // One call that is stuck must not hold up the others.
            paid = paid.and(match record {
                Some(record) => self.send(stage, id, &record, &[step]).await,
                None => self.strike_off(id, &[step]).await,
            });
        }
        paid
    }

    pub(super) async fn send(
        &self,
        stage: &Arc<dyn Stage>,
        id: RunId,
        record: &Record,
        owed: &[u32],
    ) -> Result<(), Problem> {
        if owed == [WHOLE] {
            return Box::pin(self.conclude(stage, id)).await;
        }
        for envelope in Vec::from_iter(owed.iter().filter_map(|step| order::envelope(id, record, *step))) {
            self.mailbox.push(&envelope).await?;
        }
        self.strike_off(id, owed).await
    }

    async fn strike_off(&self, id: RunId, steps: &[u32]) -> Result<(), Problem> {
        let edit = self.edit().await?;
        for step in steps {
            edit.delete(Key::Owed(Some((id, *step)))).await?;
        }
        edit.commit().await
    }

    /// Makes the result, with its receipt, and drops all else that the call holds.
    async fn conclude(&self, stage: &Arc<dyn Stage>, id: RunId) -> Result<(), Problem> {
        let _occupied = self.occupy(id, WHOLE).ok_or_else(|| Cause::Unavailable.because("it is being concluded"))?;
        let rows = self.rows();
        let record = rows.record(id).await?.filter(|record| record.result.is_none());
        rows.settle().await?;
        let Some(record) = record else { return self.strike_off(id, &[WHOLE]).await };
        let stage = &*stage.at(Some(record.version))?;
        let answer = self.answer(stage, id, &record).await?;
        let (mut claims, opening) = self.claims(stage, id, &record, &answer).await?;
        let has_buckets = |name| stage.current().1.functions.get(name).is_some_and(|spec| !spec.buckets.is_empty());
        if claims.steps.iter().any(|step| has_buckets(&step.function)) {
            [claims.read, claims.wrote] = [rows.session().positions()[0]; 2];
        }
        let result = Bytes::from(parcels::encode(&answer, Some(stage.sign(&claims, opening).encode().into())));
        let sealed =
            record.caller.map(|(_, key)| key.seal(id.result_info(), &result).map(|it| it.as_bytes().to_vec().into()));
        let result =
            sealed.unwrap_or(Some(result)).ok_or_else(|| Cause::Other.because("its result cannot be sealed"))?;
        let result = self.pack(id, result).await?;

        let edit = self.edit().await?;
        let Some(mut record) = edit.record(id).await?.filter(|record| record.result.is_none()) else { return Ok(()) };
        // Forgetting a call closes its window, which must be over by then.
        let until = unix_millis().max(1000 * record.window) + 1000 * stage.current().1.queue.keep;
        record.result = Some((edit.keep(id, result).await?, until));
        edit.count(|totals| {
            totals.open.entry(record.version).and_modify(|open| *open = open.saturating_sub(1));
            totals.open.retain(|_, open| *open > 0);
        })
        .await?;
        edit.mark(Key::Expiry(Some((until, id)))).await?;
        edit.delete(Key::Owed(Some((id, WHOLE)))).await?;
        edit.save(id, &record, &[]).await?;
        edit.commit().await?;
        self.concluded.notify_waiters();

        // What this leaves goes with the record.
        let is_spent = |parcel| {
            let holds = |phase: &Phase| matches!(*phase, Phase::Finished { answer, trace, .. } if [answer, trace].contains(&parcel));
            parcel == record.input || record.steps.iter().any(|step| holds(&step.phase))
        };
        let _ = self.discard(id, is_spent).await;
        Ok(())
    }

    async fn answer(&self, stage: &dyn Stage, id: RunId, record: &Record) -> Result<Response<Held>, Problem> {
        if let Some(problem) = record.error.clone().filter(|_| order::has_failed(record)) {
            let (head, body) = problem.into_response::<Bytes>().into_parts();
            return Ok(Response::from_parts(head, Held::of(body, stage.share())?));
        }
        let workflow = stage.current().1.plan(&record.head.target);
        for name in workflow.iter().flat_map(|workflow| &workflow.output) {
            if let Some(Phase::Finished { answer, .. }) = order::phase(record, name) {
                return self.unpack_answer(stage, id, *answer).await;
            }
        }
        Ok(nothing())
    }

    async fn claims(
        &self,
        stage: &dyn Stage,
        id: RunId,
        record: &Record,
        answer: &Response<Held>,
    ) -> Result<(Claims, Opening), Problem> {
        let (salt, head, body) = (Salt(random()), &record.head, answer.body());
        let request = (head.method.as_str(), salt.commit(Part::Path, Digest::of(head.path.as_bytes())));
        let mut claims = Claims {
            queued: true,
            status: answer.status().as_u16(),
            input: Stream { bytes: record.input.size, whole: true, commitment: salt.commit(Part::Input, head.body) },
            output: Stream { bytes: body.length(), whole: true, commitment: salt.commit(Part::Output, body.digest()) },
            time_ms: unix_millis(),
            ..Claims::new(CallId(id.0), stage.owner(), stage.current(), &head.target, request)
        };
        for step in &record.steps {
            if let Phase::Finished { trace, .. } | Phase::Failed(trace) = step.phase {
                claims.absorb(self.unpack_as(id, trace).await?);
            }
        }
        let is_owners = record.caller.is_none_or(|(caller, _)| stage.may(caller, Right::Export));
        Ok((claims, Opening { salt, path: head.path.clone(), steps: is_owners.then_some(record.salt) }))
    }
}
