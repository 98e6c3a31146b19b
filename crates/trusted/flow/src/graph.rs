//! Runs a whole workflow in place. Each step waits for those that it needs, and for no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use cloister_runtime::{Failure, Flow};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::receipt::{Outcome, Trace};
use cloister_wire::workflow::{Step, Workflow};
use cloister_wire::{Label, limits};
use futures::future::{join, join_all};
use futures::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::sync::oneshot::{self, Receiver, Sender};

use crate::message::{Held, Message};
use crate::run::Run;
use crate::step::{Origin, choice};

/// What a step that has run gives: its answer, and the branch that it chose. One that has not gives nothing.
type Given = (Message, Option<String>);

/// Where the request, or one step's answer, goes.
#[derive(Default)]
struct Outlets {
    senders: Vec<Sender<Given>>,
    /// Whether any of them waits for another step too, for a choice, or for a function that is in use.
    must_hold: bool,
}

impl Outlets {
    fn open(&mut self, must_hold: bool) -> Receiver<Given> {
        let (sender, receiver) = oneshot::channel();
        self.senders.push(sender);
        self.must_hold |= must_hold;
        receiver
    }
}

/// The sandboxes that a workflow may have at once, if all of its steps stream.
pub(crate) fn sandboxes(steps: &[Step]) -> usize {
    steps.iter().map(|step| if step.map { limits::MAP_WIDTH } else { 1 }).sum()
}

pub(crate) fn is_last(workflow: &Workflow, step: &Step) -> bool {
    workflow.output.contains(&step.name) && workflow.steps.iter().flat_map(Step::needs).all(|name| *name != step.name)
}

/// The answer of a workflow in which none of the steps in `output` has run.
pub(crate) fn nothing() -> Response<Held> {
    let mut answer = Response::default();
    *answer.status_mut() = StatusCode::NO_CONTENT;
    answer
}

impl Run {
    /// Runs, and returns once the answer has begun. Its body ends only when the whole run has, and well.
    ///
    /// `busy` is dropped once no function runs. `on_end` is called with the trace, unless the run finds no room.
    /// Dropping the future ends the run.
    pub async fn answer(
        self: &Arc<Self>,
        request: Request<Flow>,
        busy: impl Send + 'static,
        on_end: impl FnOnce(Trace) + Send + 'static,
    ) -> Result<Response<Flow>, Problem> {
        let unknown = || Cause::NotFound.because(format!("there is no workflow `{}`", self.target));
        let workflow = self.stage.current().1.plan(&self.target).ok_or_else(unknown)?.into_owned();
        let seat = self.stage.admit(sandboxes(&workflow.steps)).await?;
        let ((head, answer), (end, ended), run) = (oneshot::channel(), oneshot::channel(), self.clone());
        let is_head = request.method() == Method::HEAD;
        let left = self.cancel.clone().drop_guard();
        tokio::spawn(async move {
            run.graph(&workflow, request, head).await;
            // A caller who reads slowly must not keep the seat.
            run.instances.close();
            run.instances.wait().await;
            drop((seat, busy));
            let (trace, completed) = run.end().await;
            on_end(trace);
            let _ = end.send(completed);
        });
        let ended = async { ended.await.unwrap_or(Err(Failure::Interrupted.into())) };
        let mut answer = answer.await.unwrap_or_else(|_| nothing().map(BodyExt::boxed_unsync));
        // An answer that is whole can wait, so that a failure of another branch is still a status.
        if answer.body().size_hint().exact().is_some() {
            return ended.await.map(|()| answer);
        }
        // One with no body has no other way to tell of a failure.
        if is_head || [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&answer.status()) {
            while let Some(Ok(_)) = answer.body_mut().frame().await {}
            let answer = answer.map(|_| Held::default().boxed_unsync());
            return ended.await.map(|()| answer);
        }
        left.disarm();
        // With a length, the answer would look whole before the run is.
        answer.headers_mut().remove(CONTENT_LENGTH);
        let verdict = stream::once(ended).filter_map(|it| std::future::ready(it.err().map(|_| Err(Failure::NoAnswer))));
        Ok(answer.map(|body| BodyExt::boxed_unsync(StreamBody::new(BodyStream::new(body).chain(verdict)))))
    }

    async fn graph(self: &Arc<Self>, workflow: &Workflow, request: Request<Flow>, head: Sender<Message>) {
        let (request, body) = request.into_parts();
        let (origin, mut input) = (Origin { method: request.method, uri: request.uri }, Response::new(body));
        *input.headers_mut() = request.headers;

        // The request has no name.
        let mut outlets: BTreeMap<Option<&Label>, Outlets> = BTreeMap::new();
        let mut inlets = Vec::new();
        let may_block_itself = |step: &Step| {
            self.stage.current().1.functions.get(&step.function).is_some_and(|spec| spec.max_concurrent.is_some())
                && workflow.steps.iter().any(|other| other.function == step.function && other.name != step.name)
        };
        for step in &workflow.steps {
            let sources = step.after.is_empty().then_some(None).into_iter().chain(step.needs().map(Some));
            let must_hold = step.after.len() > 1 || !step.when.is_empty() || may_block_itself(step);
            inlets.push(Vec::from_iter(sources.map(|name| (name, outlets.entry(name).or_default().open(must_hold)))));
        }
        let several = workflow.output.len() > 1;
        let outputs =
            Vec::from_iter(workflow.output.iter().map(|it| outlets.entry(Some(it)).or_default().open(several)));

        let first = self.hand_on(&self.target, input, outlets.remove(&None).unwrap_or_default(), true);
        let steps = workflow.steps.iter().zip(inlets).map(|(step, inlets)| {
            self.take_turn((step, is_last(workflow, step)), &origin, inlets, outlets.remove(&Some(&step.name)))
        });
        let steps = join(first, join_all(steps.collect::<Vec<_>>()));
        let answer = async {
            for output in outputs {
                if let Ok((answer, _)) = output.await {
                    return drop(head.send(answer));
                }
            }
        };
        join(steps, answer).await;
    }

    async fn take_turn(
        self: &Arc<Self>,
        (step, is_last): (&Step, bool),
        origin: &Origin,
        inlets: Vec<(Option<&Label>, Receiver<Given>)>,
        outlets: Option<Outlets>,
    ) {
        let mut given = Vec::new();
        for (name, inlet) in inlets {
            given.extend(inlet.await.map(|it| (name.cloned(), it)));
        }
        let choice = |wanted: &Label| {
            given.iter().find(|(name, _)| name.as_ref() == Some(wanted)).map(|(_, it)| it.1.as_deref())
        };
        // A step that failed gives nothing too, and has cancelled the run before.
        if self.cancel.is_cancelled() || !step.runs(choice) {
            return;
        }
        let after = given.iter().filter_map(|(name, _)| name.clone()).collect();
        given.retain(|(name, _)| name.as_ref().is_none_or(|name| step.after.contains(name)));
        let inputs = given.into_iter().map(|(name, (input, _))| (name.unwrap_or_else(|| step.name.clone()), input));
        if let Ok(answer) = self.step((step, is_last), origin, (inputs.collect(), after)).await {
            self.hand_on(&step.name, answer, outlets.unwrap_or_default(), is_last).await;
        }
    }

    /// A stream to or from the caller is the caller's to break off.
    async fn hand_on(self: &Arc<Self>, step: &Label, answer: Message, mut outlets: Outlets, is_callers: bool) {
        if outlets.senders.len() < 2 && !outlets.must_hold {
            let answer = if is_callers { answer } else { answer.map(|body| self.draining(body)) };
            return drop(outlets.senders.pop().map(|sender| sender.send((answer, None))));
        }
        let (head, body) = answer.into_parts();
        let read = self.cancel.run_until_cancelled(Held::read(body, self.holds(), self.stage.share()));
        match read.await.unwrap_or(Err(Failure::Interrupted.into())).map(|held| Response::from_parts(head, held)) {
            Ok(held) => {
                let choice = choice(&held);
                for sender in outlets.senders {
                    let _ = sender.send((held.clone().map(BodyExt::boxed_unsync), choice.clone()));
                }
            }
            Err(problem) => drop(self.fail(step, problem, Outcome::Failed)),
        }
    }
}
