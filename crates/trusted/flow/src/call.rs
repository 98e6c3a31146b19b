//! One call of a function within a run.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use cloister_crypto::Hasher;
use cloister_runtime::{Answer, Call, Failure, Flow, Part, Report, Siblings};
use cloister_wire::api::{Cause, Problem, header};
use cloister_wire::receipt::{self, Outcome};
use cloister_wire::{Label, limits};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::message::{Held, Message};
use crate::run::{Link, Run};
use crate::stage::Entered;

/// How often a queued step looks whether its function has room.
const PATIENCE: Duration = Duration::from_millis(20);

/// Where a call stands in its run.
#[derive(Clone)]
pub(crate) struct Site {
    pub run: Arc<Run>,
    pub place: u32,
    /// The step that it is. A function that another has called is none, and its failure is for that one to handle.
    pub step: Option<Label>,
    pub depth: usize,
    pub cancel: CancellationToken,
}

impl Site {
    pub async fn call(self, name: &Label, mut request: Request<Flow>) -> Result<Message, Problem> {
        request.headers_mut().extend(self.run.identity.clone());
        let entered = self.cancel.run_until_cancelled(self.enter(name)).await;
        let (function, seat, slot) =
            entered.unwrap_or(Err(Failure::Interrupted.into())).map_err(|it| self.refuse(it))?;
        let (run, (ending, ended)) = (&self.run, oneshot::channel());
        // Whatever a function has called ends with it.
        let may_call = run.stage.current().1.functions.get(name).is_some_and(|spec| !spec.calls.is_empty());
        let below = may_call.then(|| self.cancel.child_token());
        let siblings = below.clone().map(|cancel| Arc::new(Self { cancel, ..self.clone() }) as Arc<dyn Siblings>);
        let (site, live) = (self.clone(), run.instances.token());
        let on_end = move |report: Report| {
            below.iter().for_each(CancellationToken::cancel);
            drop(seat);
            let gate = report.session.as_ref().and_then(|session| session.gate());
            let conclude = move || drop((ending.send(site.ended(&report)), live));
            match gate {
                Some(gate) => drop(tokio::spawn(gate.map(|_| conclude()))),
                None => conclude(),
            }
        };
        let session = run.once.as_ref().map(|once| once.session.clone());
        let part = Some(Part { session, siblings, cancel: self.cancel.clone() });
        let call = Call { request, stdio: false, state: run.stage.state(), spares: None, part, slot, on_end };
        let mut response = Box::pin(function.call(call)).await.map_err(|problem| self.refuse(problem))?;

        header::strip(response.headers_mut());
        run.note(self.place, |step| step.status = response.status().as_u16());
        let (is_whole, hasher) = (response.body().size_hint().exact().is_some(), run.salt.map(|_| Hasher::default()));
        let (head, answer) = response.into_parts();
        let live = run.answers.token();
        let output = Output { answer: Some(answer), ended, hasher, site: self.clone(), live: Some(live) };
        if is_whole {
            let held = Held::read(output, u64::MAX, run.stage.share()).await.map_err(|it| self.refuse(it))?;
            return Ok(Response::from_parts(head, held.boxed_unsync()));
        }
        Ok(Response::from_parts(head, output.boxed_unsync()))
    }

    async fn enter(&self, function: &Label) -> Result<Entered, Problem> {
        let waits = self.step.is_some() && self.run.once.as_ref().is_some_and(|once| once.is_queued);
        loop {
            match self.run.stage.enter(function).await {
                Err(Problem { cause: Cause::OverLimit, .. }) if waits => tokio::time::sleep(PATIENCE).await,
                entered => return entered,
            }
        }
    }

    fn refuse(&self, problem: Problem) -> Problem {
        self.fail(problem, Outcome::Interrupted)
    }

    fn fail(&self, problem: Problem, outcome: Outcome) -> Problem {
        match &self.step {
            Some(step) => self.run.fail(step, problem, outcome),
            None => problem,
        }
    }

    /// The instance is gone, and its gate has opened or failed.
    fn ended(&self, report: &Report) -> Option<Failure> {
        let cause = report.session.as_ref().and_then(|session| session.failure());
        let failure = report.failure.or(cause.as_ref().map(|_| Failure::State));
        self.run.account(self.place, report, failure.map_or(Outcome::Completed, Outcome::from));
        failure.inspect(|failure| drop(self.fail(cause.map_or((*failure).into(), Problem::from), (*failure).into())))
    }
}

impl Siblings for Site {
    fn call(&self, function: Label, mut request: Request<Flow>) -> BoxFuture<'static, Response<Flow>> {
        let site = self.clone();
        let answer = async move {
            if site.depth >= limits::CALL_DEPTH {
                let limit = limits::CALL_DEPTH;
                return Err(Cause::TooLarge.because(format!("functions may call each other up to {limit} deep")));
            }
            header::strip(request.headers_mut());
            let place = site.run.begin(&function, &function, Link { within: Some(site.place), ..Link::default() })?;
            Site { place, step: None, depth: site.depth + 1, ..site }.call(&function, request).await
        };
        let body = |body: Vec<u8>| Full::new(Bytes::from(body)).map_err(|never| match never {}).boxed_unsync();
        answer.map(move |answer| answer.unwrap_or_else(|problem| problem.into_response().map(body))).boxed()
    }
}

/// A function's answer. It ends only once the function has, and well: so whoever has read it all may rely on it.
struct Output {
    answer: Option<Answer>,
    ended: oneshot::Receiver<Option<Failure>>,
    hasher: Option<Hasher>,
    site: Site,
    /// `None` once it has ended.
    live: Option<TaskTrackerToken>,
}

impl Output {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        while let Some(answer) = &mut self.answer {
            match ready!(Pin::new(answer).poll_frame(cx)).transpose()?.map(Frame::into_data) {
                Some(Ok(chunk)) => return Poll::Ready(Ok(Some(chunk))),
                Some(Err(_trailers)) => {}
                None => self.answer = None,
            }
        }
        Poll::Ready(ready!(self.ended.poll_unpin(cx)).unwrap_or(Some(Failure::Interrupted)).map_or(Ok(None), Err))
    }
}

impl Body for Output {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if self.live.is_none() {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_next(cx));
        let Self { answer, hasher, site, live, .. } = &mut *self;
        match &next {
            Ok(Some(chunk)) => hasher.iter_mut().for_each(|hasher| hasher.update(chunk)),
            Ok(None) => {
                let commit = |(salt, body): (receipt::Salt, Hasher)| salt.commit(receipt::Part::Step, body.finish());
                site.run.note(site.place, |step| step.output = site.run.salt.zip(hasher.take()).map(commit));
                *live = None;
            }
            Err(failure) => {
                // Before the next step hears of it, so that the error names this one.
                site.fail((*failure).into(), (*failure).into());
                (*answer, *live) = (None, None);
            }
        }
        Poll::Ready(next.transpose().map(|chunk| chunk.map(Frame::data)))
    }
}
