//! The way of an envelope: check, claim, run, commit, and send the next ones.

use std::sync::Arc;
use std::time::Duration;

use cloister_crypto::{Digest, Sealed};
use cloister_state::Session;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::queue::RunId;
use cloister_wire::receipt::{Outcome, Trace};
use cloister_wire::run::{Envelope, Phase, Record};
use cloister_wire::workflow::{Step, Workflow};
use cloister_wire::{Format, Label, limits, unix_millis};
use http::{Response, Uri};
use http_body_util::BodyExt;
use tokio_util::sync::CancellationToken;

use super::rows::{Edit, Key, Rows, unreadable};
use super::{Queue, Verdict, WHOLE, order, parcels};
use crate::graph::{is_last, sandboxes};
use crate::step::{Origin, choice, is_transient};
use crate::{Held, Run, Stage};

const FIRST_WAIT_MS: u64 = 1000;
const LONGEST_WAIT_MS: u64 = 300_000;

pub(super) fn wait(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds.min(LONGEST_WAIT_MS))
}

/// A step that this worker is about to claim, or has.
struct Task<'a> {
    stage: &'a Arc<dyn Stage>,
    envelope: &'a Envelope,
    workflow: &'a Workflow,
    step: &'a Step,
    claim: Phase,
    retries: u32,
}

/// What a step takes.
struct Inputs {
    origin: Origin,
    answers: Vec<(Label, Response<Held>)>,
    after: Vec<Label>,
}

/// Why a step did not run.
enum Stop {
    Verdict(Verdict),
    Problem(Problem),
}

impl From<Verdict> for Stop {
    fn from(verdict: Verdict) -> Self {
        Self::Verdict(verdict)
    }
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl Queue {
    /// Runs the step of an envelope, if the call's record agrees.
    pub async fn deliver(&self, stage: &Arc<dyn Stage>, sealed: Sealed) -> Verdict {
        let Some(envelope) = self.mailbox.open(sealed) else {
            return Verdict::refused("an envelope: it was altered, or is another app's");
        };
        // Waiting here would hold one of the node's places for messages, which other apps need.
        let (Some(occupied), Ok(_place)) = (self.occupy(envelope.run, envelope.step), self.deliveries.try_acquire())
        else {
            return Verdict::later();
        };
        match self.carry_out(stage, &envelope, &occupied.cancel).await {
            Ok(verdict) | Err(Stop::Verdict(verdict)) => verdict,
            Err(Stop::Problem(problem)) => {
                stage.log(envelope.target.as_str(), &format!("call {} has to wait: {problem}", envelope.run));
                Verdict::later()
            }
        }
    }

    async fn carry_out(
        &self,
        stage: &Arc<dyn Stage>,
        envelope: &Envelope,
        cancel: &CancellationToken,
    ) -> Result<Verdict, Stop> {
        let is_free = |record: &Record| matches!(record.steps[envelope.step as usize].phase, Phase::Due(_));
        let record = match self.look(envelope).await {
            Ok(record) if is_free(&record) => record,
            Err(Stop::Problem(problem)) => return Err(problem.into()),
            _ => {
                // This worker may be behind, and whoever finished the step may have stopped before sending the next.
                self.store.refresh().await.map_err(Problem::from)?;
                self.pay(stage, Some(envelope.run)).await?;
                self.look(envelope).await?
            }
        };
        let stage = &stage.at(Some(record.version))?;
        let (manifest, gone) = (stage.current().1, || Cause::Other.because("its version lacks the step"));
        let workflow = &*manifest.plan(&envelope.target).ok_or_else(gone)?;
        let step = workflow.steps.get(envelope.step as usize).ok_or_else(gone)?;
        let spec = manifest.functions.get(&step.function).ok_or_else(gone)?;
        self.check_time(&**stage, &record.steps[envelope.step as usize].phase, spec.timeout_ms)?;

        // What the host or the node can spoil comes first, so that it costs the step no attempt.
        drop(self.contended.lock().await);
        let _loaded = stage.load(&step.function).await?;
        let inputs = self.inputs(&**stage, envelope.run, &record, step).await?;
        let _seat = stage.admit(sandboxes(std::slice::from_ref(step))).await?;
        let (claim, retries) =
            (Phase::Claimed(self.node, unix_millis()), spec.retries.unwrap_or(limits::DEFAULT_RETRIES));
        let task = Task { stage, envelope, workflow, step, claim, retries };
        let mut trace = Run::new(stage.clone(), envelope.target.clone(), None).end().await.0;
        let done = match self.claim(&task, spec.timeout_ms).await? {
            true => self.attempt(&task, &record, &inputs, cancel, &mut trace).await,
            false => Err(Cause::FunctionFailed.because(format!("step `{}`: its node stopped while it ran", step.name))),
        };
        match done {
            // If that fails, the envelope comes again, and what is owed is paid then.
            Ok((record, owed)) => {
                Ok(self.send(stage, envelope.run, &record, &owed).await.map(|()| Verdict::default())?)
            }
            Err(problem) => self.note_failure(&task, problem, trace).await,
        }
    }

    fn check_time(&self, stage: &dyn Stage, phase: &Phase, timeout_ms: u64) -> Result<(), Verdict> {
        order::check_time(phase, |node, at| node != self.node && stage.may_live(node, at), timeout_ms, unix_millis())
    }

    async fn look(&self, envelope: &Envelope) -> Result<Record, Stop> {
        let rows = self.rows();
        let checked = checked(&rows, envelope).await;
        rows.settle().await?;
        checked
    }

    async fn inputs(&self, stage: &dyn Stage, id: RunId, record: &Record, step: &Step) -> Result<Inputs, Problem> {
        let finished = |name: &Label| match order::phase(record, name) {
            Some(Phase::Finished { answer, .. }) => Some((name.clone(), *answer)),
            _ => None,
        };
        let (mut answers, head) = (Vec::new(), &record.head);
        let taken: Vec<_> =
            step.after.iter().filter_map(finished).take(if step.any { 1 } else { usize::MAX }).collect();
        for (name, answer) in taken {
            answers.push((name, self.unpack_answer(stage, id, answer).await?));
        }
        if step.after.is_empty() {
            let mut request = Response::new(Held::of(self.unpack(id, record.input).await?, stage.share())?);
            *request.headers_mut() = head.headers.parse().map_err(unreadable)?;
            answers.push((step.name.clone(), request));
        }
        let host = format!("{}{}", step.function, cloister_wire::api::SIBLINGS);
        let uri = Uri::builder().scheme("https").authority(host).path_and_query(&head.path).build();
        let origin = uri.ok().zip(head.method.parse().ok()).map(|(uri, method)| Origin { method, uri });
        let origin = origin.ok_or_else(|| Cause::Other.because("its request cannot be read"))?;
        Ok(Inputs { origin, answers, after: step.needs().filter_map(finished).map(|(name, _)| name).collect() })
    }

    /// Tells whether the step has an attempt left. It has none if the node stopped during its last.
    async fn claim(&self, task: &Task<'_>, timeout_ms: u64) -> Result<bool, Stop> {
        let (edit, Envelope { run, step, .. }) = (self.edit().await?, task.envelope);
        let mut record = checked(&edit, task.envelope).await?;
        let progress = &mut record.steps[*step as usize];
        self.check_time(&**task.stage, &progress.phase, timeout_ms)?;
        let is_left = progress.attempts <= task.retries;
        (progress.attempts, progress.phase) = (progress.attempts + u32::from(is_left), task.claim.clone());
        edit.save(*run, &record, &[]).await?;
        Ok(edit.commit().await.map(|()| is_left)?)
    }

    /// Runs the step, again if what it read has changed by its end, and commits it. Gives what is owed then.
    async fn attempt(
        &self,
        task: &Task<'_>,
        record: &Record,
        inputs: &Inputs,
        cancel: &CancellationToken,
        trace: &mut Trace,
    ) -> Result<(Record, Vec<u32>), Problem> {
        let (Task { stage, envelope, workflow, step, .. }, mut _alone) = (task, None);
        for conflicts in 0..=limits::CONFLICTS {
            if conflicts == 1 {
                _alone = Some(self.contended.lock().await);
            }
            let mut run = Run::new((*stage).clone(), envelope.target.clone(), Some(record.salt))
                .asked_with(&record.head.headers.parse().map_err(unreadable)?);
            run.cancel = cancel.child_token();
            let (run, session) = run.deferred(envelope.run, true);
            let answers = inputs.answers.iter().map(|(name, it)| (name.clone(), it.clone().map(BodyExt::boxed_unsync)));
            let given = (answers.collect(), inputs.after.clone());
            let answer = async {
                let (head, body) = run.step((step, is_last(workflow, step)), &inputs.origin, given).await?.into_parts();
                if is_transient(head.status) {
                    return Err(Cause::FunctionFailed.because(format!("the function answered {}", head.status)));
                }
                Ok(Response::from_parts(head, Held::read(body, limits::QUEUED_BODY, stage.share()).await?))
            };
            let answer = answer.await.map_err(|problem| run.fail(&step.name, problem, Outcome::Failed));
            let completed;
            (*trace, completed) = run.end().await;
            let answer = match completed.and(answer) {
                // A refusal is final, so it must not rest on reads that never held together.
                Err(Problem { cause: Cause::StepRefused, .. }) if !session.abandon().await? => continue,
                answer => answer?,
            };
            if let Some(finished) = self.finish(task, session, answer, trace).await? {
                return Ok(finished);
            }
        }
        Err(Cause::Conflict.because(format!("step `{}`: other calls kept changing what it read", step.name)))
    }

    /// Commits the step's writes with its record, or neither.
    async fn finish(
        &self,
        task: &Task<'_>,
        session: Arc<Session>,
        answer: Response<Held>,
        trace: &Trace,
    ) -> Result<Option<(Record, Vec<u32>)>, Problem> {
        let (Envelope { run: id, step, trail, .. }, trace) = (task.envelope, trace.encode());
        let decides = task.workflow.steps.iter().any(|other| other.when.contains_key(&task.step.name));
        let (link, choice) =
            (Digest::labelled("cloister link", &[&trail.0, &trace]), choice(&answer).filter(|_| decides));
        let (answer, trace) = (self.pack(*id, parcels::encode(&answer, None)).await?, self.pack(*id, trace).await?);

        let edit = self.edit_in(session).await?;
        let lost = || Cause::Conflict.because("its claim has been taken over");
        let mut record = claimed(&edit, task).await?.ok_or_else(lost)?;
        let (answer, trace) = (edit.keep(*id, answer).await?, edit.keep(*id, trace).await?);
        record.steps[*step as usize].phase = Phase::Finished { answer, trace, choice, link };
        let owed = order::advance(*id, &mut record, task.workflow);
        edit.save(*id, &record, &owed).await?;
        if edit.try_commit().await? {
            return Ok(Some((record, owed)));
        }
        self.take_back(*id, [answer, trace]).await.map(|()| None)
    }

    /// Has the step tried again later, or ends the call.
    async fn note_failure(&self, task: &Task<'_>, problem: Problem, trace: Trace) -> Result<Verdict, Stop> {
        let Envelope { run: id, step, target, .. } = task.envelope;
        let outcome = if trace.outcome == Outcome::Completed { Outcome::Failed } else { trace.outcome };
        let packed = self.pack(*id, Trace { outcome, ..trace }.encode()).await?;
        let edit = self.edit().await?;
        // If the claim is gone, the record decides when the envelope comes again.
        let mut record = claimed(&edit, task).await?.ok_or(Verdict::later())?;
        let progress = &mut record.steps[*step as usize];
        let (attempts, is_hopeless) =
            (progress.attempts, matches!(problem.cause, Cause::StepRefused | Cause::TooLarge | Cause::Spent));
        let again = (attempts <= task.retries && !is_hopeless).then(|| wait(FIRST_WAIT_MS << (attempts - 1).min(16)));
        progress.phase = match again {
            Some(wait) => Phase::Due(unix_millis() + wait.as_millis() as u64),
            None => Phase::Failed(edit.keep(*id, packed).await?),
        };
        let (owed, line) =
            (Vec::from_iter(again.is_none().then_some(WHOLE)), format!("call {id}, attempt {attempts}: {problem}"));
        record.error = Some(problem);
        edit.save(*id, &record, &owed).await?;
        edit.commit().await?;
        task.stage.log(target.as_str(), &line);
        if again.is_none() {
            self.at_work.lock().iter().filter(|((run, _), _)| run == id).for_each(|(_, sibling)| sibling.cancel());
        }
        self.send(task.stage, *id, &record, &owed).await?;
        Ok(Verdict { again, refusal: None })
    }
}

async fn checked(rows: &Rows, envelope: &Envelope) -> Result<Record, Stop> {
    let (record, totals) = (rows.record(envelope.run).await?, rows.totals().await?);
    Ok(order::check(envelope, record, totals.floor)?)
}

/// The call's record, if the task's claim still holds.
async fn claimed(edit: &Edit<'_>, task: &Task<'_>) -> Result<Option<Record>, Problem> {
    let holds =
        |record: &Record| order::phase(record, &task.step.name) == Some(&task.claim) && !order::has_failed(record);
    Ok(edit.record(task.envelope.run).await?.filter(holds))
}

impl Edit<'_> {
    /// Writes a record, and what is owed because of it.
    pub async fn save(&self, id: RunId, record: &Record, owed: &[u32]) -> Result<(), Problem> {
        for step in owed {
            self.mark(Key::Owed(Some((id, *step)))).await?;
        }
        self.set(Key::Record(Some(id)), record).await
    }
}
