//! The keys of `cloister.toml` for workflows, triggers and the queue.

use cloister_wire::manifest::Queue;
use cloister_wire::trigger::{On, Schedule, Trigger};
use cloister_wire::workflow::{Step, Workflow, check_path};
use cloister_wire::{Label, limits};

use crate::Result;
use crate::table::Entry;

pub fn workflow(section: &Entry, exists: impl Fn(&Label) -> bool) -> Result<Workflow> {
    let (mut chain, mut steps, mut output) = (None::<Vec<Label>>, Vec::new(), Vec::new());
    for entry in section.table()? {
        match entry.key {
            "steps" => chain = Some(entry.list(Entry::parsed)?),
            "step" => steps = entry.table()?.iter().map(step).collect::<Result<_>>()?,
            "output" => output = entry.one_or_more(Entry::parsed)?,
            _ => return Err(entry.unknown(&["steps", "step", "output"])),
        }
    }
    let workflow = match chain {
        Some(_) if !steps.is_empty() => Err("it has both `steps`, for a chain, and `step`, for a graph".into()),
        Some(chain) => Workflow::chain(&chain).map(|it| if output.is_empty() { it } else { Workflow { output, ..it } }),
        None => Workflow::graph(steps, output),
    };
    workflow.and_then(|workflow| workflow.check(exists).map(|()| workflow)).map_err(|cause| section.error(cause))
}

fn step(section: &Entry) -> Result<Step> {
    let name = section.name()?;
    let mut step = Step::new(name.clone(), name);
    for entry in section.table()? {
        match entry.key {
            "function" => step.function = entry.parsed()?,
            "path" => step.path = Some(entry.with(path)?),
            "after" | "after_any" if !step.after.is_empty() => {
                return Err(entry.error("a step has `after` or `after_any`"));
            }
            "after" | "after_any" => {
                (step.after, step.any) = (entry.one_or_more(Entry::parsed)?, entry.key == "after_any")
            }
            "when" => {
                let branches = |it: &Entry| Ok((it.name()?, it.one_or_more(|it| Ok(it.scalar()?.trim().into()))?));
                step.when = entry.table()?.iter().map(branches).collect::<Result<_>>()?;
            }
            "map" => step.map = entry.flag()?,
            _ => return Err(entry.unknown(&["function", "path", "after", "after_any", "when", "map"])),
        }
    }
    Ok(step)
}

pub fn trigger(section: &Entry) -> Result<Trigger> {
    let [mut cron, mut data, mut event, mut source, mut call] = [const { None }; 5];
    for entry in section.table()? {
        match entry.key {
            "cron" => cron = Some(entry.with(|text| text.parse::<Schedule>().map(|_| text.trim().to_owned()))?),
            "data" => data = Some(entry.text()?.into()),
            "event" => event = Some(entry.text()?.into()),
            "source" => source = Some(entry.text()?.into()),
            "call" => call = Some(entry.text()?.into()),
            _ => return Err(entry.unknown(&["call", "cron", "data", "event", "source"])),
        }
    }
    let on = match (cron, data, event, source) {
        (Some(cron), data, None, None) => On::Schedule { cron, data: data.unwrap_or_default() },
        (None, None, Some(kind), source) => On::Event { kind, source: source.unwrap_or_else(|| "*".into()) },
        _ => return Err(section.error("it needs either `cron`, with any `data`, or `event`, with any `source`")),
    };
    let call = call.ok_or_else(|| section.error("it has no `call`"))?;
    let (target, rest) = call.split_at(call.find(['/', '?']).unwrap_or(call.len()));
    let named = target.parse().and_then(|target| Ok((target, path(&format!("/{}", rest.trim_start_matches('/')))?)));
    named.map(|(target, path)| Trigger { on, target, path }).map_err(|cause| section.error(cause))
}

pub fn queue(section: &Entry) -> Result<Queue> {
    let mut queue = Queue::default();
    for entry in section.table()? {
        match entry.key {
            "limit" => queue.limit = entry.count()?,
            "keep" => queue.keep = entry.with(seconds)?,
            _ => return Err(entry.unknown(&["limit", "keep"])),
        }
    }
    Ok(queue)
}

fn seconds(text: &str) -> Result<u64, String> {
    let seconds = humantime::parse_duration(&text.to_lowercase()).ok().map(|time| time.as_secs());
    let days = limits::KEEP / 24 / 3600;
    seconds
        .filter(|it| (1..=limits::KEEP).contains(it))
        .ok_or_else(|| format!("{text:?} is no time between 1s and {days}d"))
}

fn path(text: &str) -> Result<String, String> {
    check_path(text).map(|()| text.into())
}
