//! The rules of order: which steps of a call are due, and which envelopes may run them. Nothing here does I/O.

use cloister_crypto::{Digest, WriterId};
use cloister_wire::queue::RunId;
use cloister_wire::run::{Envelope, Phase, Record};
use cloister_wire::workflow::Workflow;
use cloister_wire::{Format, Label};

use super::{Verdict, WHOLE};

pub(super) fn has_failed(record: &Record) -> bool {
    record.steps.iter().any(|step| matches!(step.phase, Phase::Failed(_)))
}

pub(super) fn phase<'a>(record: &'a Record, step: &Label) -> Option<&'a Phase> {
    record.steps.iter().find(|progress| progress.name == *step).map(|progress| &progress.phase)
}

/// Makes due, or skips, each step that no longer waits. Gives what is then owed: those steps, or else the end.
pub(super) fn advance(id: RunId, record: &mut Record, workflow: &Workflow) -> Vec<u32> {
    let mut owed = Vec::new();
    for (place, step) in workflow.steps.iter().enumerate().take(record.steps.len()) {
        let finished = |name: &Label| match phase(record, name) {
            Some(Phase::Finished { choice, link, .. }) => Some((choice.as_deref(), *link)),
            _ => None,
        };
        let is_over = |name| finished(name).is_some() || phase(record, name) == Some(&Phase::Skipped);
        if record.steps[place].phase != Phase::Waiting || !step.needs().all(is_over) {
            continue;
        }
        let links: Vec<u8> = step.needs().filter_map(finished).flat_map(|(_, link)| link.0).collect();
        let trail = Digest::labelled("cloister trail", &[&record.version.0, &id.0, &record.head.encode(), &links]);
        let runs = step.runs(|name| finished(name).map(|(choice, _)| choice));
        let progress = &mut record.steps[place];
        (progress.phase, progress.trail) = if runs { (Phase::Due(0), Some(trail)) } else { (Phase::Skipped, None) };
        owed.extend(runs.then_some(place as u32));
    }
    let is_over = record.steps.iter().all(|step| matches!(step.phase, Phase::Finished { .. } | Phase::Skipped));
    if is_over { vec![WHOLE] } else { owed }
}

/// The one envelope that can run a step, once that has been due.
pub(super) fn envelope(run: RunId, record: &Record, step: u32) -> Option<Envelope> {
    let (trail, caller) = (record.steps.get(step as usize)?.trail?, record.caller.map(|(caller, _)| caller));
    Some(Envelope { version: record.version, target: record.head.target.clone(), run, step, caller, trail })
}

/// Checks that an authentic envelope is for a step that has yet to run. A fork of the node can seal others.
pub(super) fn check(given: &Envelope, record: Option<Record>, floor: u64) -> Result<Record, Verdict> {
    let refuse = |cause: &str| Err(Verdict::refused(format!("an envelope of call {}: {cause}", given.run)));
    let Some(record) = record else {
        return refuse(if given.run.window() < floor { "its window is closed" } else { "there is no such call" });
    };
    let step = record.steps.get(given.step as usize);
    let Some(step) = step.filter(|_| (given.version, &given.target) == (record.version, &record.head.target)) else {
        return refuse("it is for another version or workflow");
    };
    match (envelope(given.run, &record, given.step), &step.phase) {
        _ if given.caller != record.caller.map(|(caller, _)| caller) => refuse("it is for another caller"),
        (None, _) => refuse(&format!("step `{}` is not due", step.name)),
        (Some(expected), _) if expected != *given => refuse(&format!("other steps came before `{}`", step.name)),
        (_, Phase::Finished { .. } | Phase::Failed(_)) => refuse(&format!("step `{}` has run already", step.name)),
        _ if has_failed(&record) => Err(Verdict::default()),
        _ => Ok(record),
    }
}

/// Checks that the step may be claimed now. Clocks decide only this: a claim that is taken over can no longer commit.
pub(super) fn check_time(
    phase: &Phase,
    is_taken: impl Fn(WriterId, u64) -> bool,
    timeout_ms: u64,
    now: u64,
) -> Result<(), Verdict> {
    match *phase {
        Phase::Due(at) if now < at => Err(Verdict { again: Some(super::deliver::wait(at - now)), refusal: None }),
        Phase::Claimed(node, at) if is_taken(node, at) && now < at.saturating_add(timeout_ms) => Err(Verdict {
            refusal: Some("an envelope: another worker has claimed its step".into()),
            ..Verdict::later()
        }),
        _ => Ok(()),
    }
}
