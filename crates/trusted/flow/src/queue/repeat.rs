//! A direct call with an `Idempotency-Key`. Its effects and its answer are committed together, so it runs once.

use std::sync::Arc;

use cloister_crypto::{Digest, PublicKey, random};
use cloister_wire::api::header::{SUBJECT, WHO};
use cloister_wire::api::shared_header::{IDEMPOTENCY_KEY, REPLAYED};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::queue::{Head, RunId};
use cloister_wire::receipt::{Outcome, Salt, Trace, Usage};
use cloister_wire::run::Kept;
use cloister_wire::{Format, Label, limits, unix_millis};
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use tokio::sync::oneshot;

use super::rows::Key;
use super::{Queue, WHOLE, parcels};
use crate::step::is_transient;
use crate::{Held, Run, Stage};

/// A key, with all that tells one caller from another. So nobody gets another's answer by guessing a key.
pub(super) fn scope(kind: &str, caller: Option<PublicKey>, headers: &HeaderMap) -> Digest {
    let values = |name| Digest::labelled("", &Vec::from_iter(headers.get_all(name).iter().map(HeaderValue::as_bytes)));
    let [key, authorization, cookie] = [IDEMPOTENCY_KEY, AUTHORIZATION, COOKIE].map(values);
    let (caller, [who, subject]) = (caller.as_ref().map_or(&[][..], |caller| &caller.0), [WHO, SUBJECT].map(values));
    let parts = [kind.as_bytes(), caller, &key.0, &authorization.0, &cookie.0, &who.0, &subject.0];
    Digest::labelled("cloister idempotency", &parts[..if headers.contains_key(WHO) { 7 } else { 5 }])
}

/// What has to be the same when a request is repeated. Other headers, such as those for tracing, may differ.
pub(super) fn digest(Head { target, method, path, body, .. }: &Head) -> Digest {
    Digest::labelled("cloister request", &[target.as_str().as_bytes(), method.as_bytes(), path.as_bytes(), &body.0])
}

pub(super) fn reused() -> Problem {
    Cause::KeyReused.because("this idempotency key has been used for another request")
}

impl Queue {
    /// Runs a call, or gives the answer of an earlier one with the same key. `trace` is set to what ran, and to
    /// whether that was earlier.
    pub async fn call_once(
        &self,
        stage: &Arc<dyn Stage>,
        (caller, target): (Option<PublicKey>, &Label),
        request: Request<Held>,
        trace: &mut Option<(Trace, bool)>,
    ) -> Result<Response<Held>, Problem> {
        let scope = scope("direct", caller, request.headers());
        let (id, path) = (RunId(std::array::from_fn(|at| scope.0[at])), request.uri().path_and_query());
        let (method, path) = (request.method().to_string(), path.map(ToString::to_string).unwrap_or_default());
        let asked = digest(&Head {
            target: target.clone(),
            method,
            path,
            headers: Default::default(),
            body: request.body().digest(),
        });
        let under_way = || Cause::Conflict.because("a call with this idempotency key is still running");
        let (_occupied, mut _alone) = (self.occupy(id, WHOLE).ok_or_else(under_way)?, None);

        for conflicts in 0..=limits::CONFLICTS {
            if let Some(kept) = self.kept(id).await? {
                (kept.request == asked).then_some(()).ok_or_else(reused)?;
                let (earlier, mut answer) =
                    (self.unpack_as(id, kept.trace).await?, self.unpack_answer(&**stage, id, kept.answer).await?);
                *trace = Some((Trace { usage: Usage::default(), ..earlier }, true));
                answer.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
                return Ok(answer);
            }
            match conflicts {
                0 => drop(self.contended_directly.lock().await),
                1 => _alone = Some(self.contended_directly.lock().await),
                _ => {}
            }
            let (run, session) = Run::new(stage.clone(), target.clone(), Some(Salt(random())))
                .asked_with(request.headers())
                .deferred(id, false);
            let (end, ended) = oneshot::channel();
            let answer = async {
                let request = request.clone().map(BodyExt::boxed_unsync);
                let (head, body) = run.answer(request, (), |trace| drop(end.send(trace))).await?.into_parts();
                Ok(Response::from_parts(head, Held::read(body, limits::QUEUED_BODY, stage.share()).await?))
            };
            let answer = answer.await.map_err(|problem| run.fail(target, problem, Outcome::Failed));
            *trace = ended.await.ok().map(|trace| (trace, false));
            let (answer, Some((trace, _))) = (answer?, trace.as_mut()) else { break };
            if is_transient(answer.status()) {
                return Ok(answer);
            }

            let packed = [self.pack(id, parcels::encode(&answer, None)).await?, self.pack(id, trace.encode()).await?];
            let (edit, [packed, traced]) = (self.edit_in(session.clone()).await?, packed);
            // Read, so that the commit fails if another worker has answered meanwhile.
            if edit.get::<Kept>(Key::Kept(id)).await?.is_some_and(|kept| unix_millis() < kept.until_ms) {
                continue;
            }
            let until_ms = unix_millis() + 1000 * stage.current().1.queue.keep;
            let kept = Kept {
                request: asked,
                answer: edit.keep(id, packed).await?,
                trace: edit.keep(id, traced).await?,
                until_ms,
            };
            edit.set(Key::Kept(id), &kept).await?;
            edit.mark(Key::Expiry(Some((until_ms, id)))).await?;
            if edit.try_commit().await? {
                [trace.read, trace.wrote] = session.positions();
                return Ok(answer);
            }
            self.take_back(id, [kept.answer, kept.trace]).await?;
        }
        Err(Cause::Unavailable.because("other calls kept changing what this one read; nothing of it has taken effect"))
    }

    /// The answer that is kept under `id`. If there is none, this checks that there is room for one.
    async fn kept(&self, id: RunId) -> Result<Option<Kept>, Problem> {
        let rows = self.rows();
        let kept = rows.get::<Kept>(Key::Kept(id)).await?.filter(|kept| unix_millis() < kept.until_ms);
        if kept.is_none() && rows.totals().await?.bytes >= limits::QUEUE_BYTES {
            let limit = limits::size(limits::QUEUE_BYTES);
            return Err(Cause::OverLimit.because(format!("the app is at its limit of {limit} of kept answers")));
        }
        rows.settle().await.map(|()| kept)
    }
}
