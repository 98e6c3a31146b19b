//! A workflow: a graph of an app's functions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use http::uri::PathAndQuery;
use serde::{Deserialize, Serialize};

use crate::{Format, Label, limits};

/// Steps, in an order in which each comes after all that it needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    /// Its steps.
    pub steps: Vec<Step>,
    /// The first of these steps that has run gives the workflow's answer.
    pub output: Vec<Label>,
}

impl Format for Workflow {
    const NAME: &'static str = "workflow";
}

/// One use of a function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Its name in the workflow.
    pub name: Label,
    /// The function.
    pub function: Label,
    /// The path that the function sees, if not the call's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The steps whose answers are its input. With none, it gets the caller's request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Label>,
    /// Whether it takes only the first of those that has run, and not a join of all.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub any: bool,
    /// It runs only if each of these steps has chosen one of these branches.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub when: BTreeMap<Label, BTreeSet<String>>,
    /// Whether its input is a JSON list, with a call for each item.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub map: bool,
}

impl Step {
    /// A step that takes the caller's request.
    pub fn new(name: Label, function: Label) -> Self {
        Self { name, function, path: None, after: Vec::new(), any: false, when: BTreeMap::new(), map: false }
    }

    /// The steps that it waits for, each once.
    pub fn needs(&self) -> impl Iterator<Item = &Label> {
        self.after.iter().chain(self.when.keys().filter(|name| !self.after.contains(name)))
    }

    /// Whether it is to run. For a step that has run, `choice` gives the branch that it chose, if any.
    pub fn runs<'a>(&self, choice: impl Fn(&Label) -> Option<Option<&'a str>>) -> bool {
        (self.after.is_empty() || self.after.iter().any(|name| choice(name).is_some()))
            && self.when.iter().all(|(name, branches)| choice(name).flatten().is_some_and(|it| branches.contains(it)))
    }
}

impl Workflow {
    /// Each function takes the answer of the one before. One that comes again is the step `NAME-2`, and so on.
    pub fn chain(functions: &[Label]) -> Result<Self, String> {
        let mut steps: Vec<Step> = Vec::new();
        for function in functions.iter().take(limits::STEPS + 1) {
            let name = match steps.iter().filter(|step| step.function == *function).count() {
                0 => function.clone(),
                earlier => format!("{function:.58}-{}", earlier + 1).parse()?,
            };
            let after = steps.last().map(|last| last.name.clone()).into_iter().collect();
            steps.push(Step { after, ..Step::new(name, function.clone()) });
        }
        Ok(Self { output: steps.last().map(|last| last.name.clone()).into_iter().collect(), steps })
    }

    /// Puts steps in order. With no `output`, the one step that no other needs gives the answer.
    pub fn graph(mut waiting: Vec<Step>, mut output: Vec<Label>) -> Result<Self, String> {
        check_count(waiting.len())?;
        for step in &waiting {
            if let Some(unknown) = step.needs().find(|name| waiting.iter().all(|other| other.name != **name)) {
                return Err(format!("step `{}` comes after `{unknown}`, and there is no such step", step.name));
            }
        }
        waiting.sort_by(|a, b| a.name.cmp(&b.name));
        let mut steps: Vec<Step> = Vec::new();
        while !waiting.is_empty() {
            let is_ready = |step: &Step| step.needs().all(|name| steps.iter().any(|done| done.name == *name));
            let next = waiting.iter().position(is_ready).ok_or_else(|| cycle(&waiting))?;
            steps.push(waiting.remove(next));
        }
        if output.is_empty() {
            let is_last = |name: &Label| steps.iter().flat_map(Step::needs).all(|needed| needed != name);
            output = steps.iter().map(|step| step.name.clone()).filter(is_last).collect();
            if let [a, b, ..] = &output[..] {
                return Err(format!("it ends in both `{a}` and `{b}`; say with `output` which gives the answer"));
            }
        }
        Ok(Self { steps, output })
    }

    /// The place of a step.
    pub fn find(&self, name: &Label) -> Option<usize> {
        self.steps.iter().position(|step| step.name == *name)
    }

    /// Checks its order, and that it uses only functions that exist.
    pub fn check(&self, exists: impl Fn(&Label) -> bool) -> Result<(), String> {
        check_count(self.steps.len())?;
        for (place, step @ Step { name, function, .. }) in self.steps.iter().enumerate() {
            if !exists(function) {
                return Err(format!("step `{name}` runs `{function}`, and there is no such function"));
            } else if self.find(name) != Some(place) {
                return Err(format!("two steps are called `{name}`"));
            } else if step.after.iter().collect::<BTreeSet<_>>().len() < step.after.len() {
                return Err(format!("step `{name}` lists a step twice"));
            } else if let Some(other) = step.needs().find(|other| self.find(other).is_none_or(|at| at >= place)) {
                return Err(format!("step `{name}` needs `{other}`, which is no step before it"));
            } else if step.map && step.after.len() > 1 && !step.any {
                return Err(format!("step `{name}` is a map, and a join is no list"));
            }
            let mut branches = step.when.values().flatten();
            if step.when.values().any(BTreeSet::is_empty) || branches.any(|it| it.len() > limits::CHOICE) {
                return Err(format!("step `{name}` needs branches of up to {} bytes in `when`", limits::CHOICE));
            }
            step.path.as_deref().map_or(Ok(()), check_path).map_err(|cause| format!("step `{name}`: {cause}"))?;
        }
        match self.output.iter().find(|name| self.find(name).is_none()) {
            Some(unknown) => Err(format!("its `output` is `{unknown}`, and there is no such step")),
            None if !(1..=self.steps.len()).contains(&self.output.len()) => Err("its `output` is unclear".into()),
            None => Ok(()),
        }
    }
}

fn check_count(steps: usize) -> Result<(), String> {
    (1..=limits::STEPS).contains(&steps).then_some(()).ok_or(format!("it needs between 1 and {} steps", limits::STEPS))
}

/// Checks that a function can be given this path and query.
pub fn check_path(path: &str) -> Result<(), String> {
    let is_whole = path.starts_with('/') && path.parse::<PathAndQuery>().is_ok_and(|parsed| parsed == *path);
    is_whole
        .then_some(())
        .ok_or_else(|| format!("{path:.64?} is no path: start it with `/`, and escape it as in a URL"))
}

/// Each of these steps needs another of them, so following that leads round.
fn cycle(steps: &[Step]) -> String {
    let needed = |step: &&Step| step.needs().find_map(|name| steps.iter().find(|other| other.name == *name));
    let way = std::iter::successors(steps.first(), needed).skip(steps.len()).take(steps.len() + 1);
    let mut names: Vec<_> = way.map(|step| format!("`{}`", step.name)).collect();
    names.truncate(2 + names.iter().skip(1).take_while(|name| **name != names[0]).count());
    format!("its steps form a cycle: {}", names.join(" comes after "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(steps: &[(&str, &str)]) -> Result<Workflow, String> {
        let step = |(name, after): &(&str, &str)| Step {
            after: after.split_whitespace().map(|it| it.parse().unwrap()).collect(),
            ..Step::new(name.parse().unwrap(), name.parse().unwrap())
        };
        Workflow::graph(steps.iter().map(step).collect(), Vec::new())
    }

    #[test]
    fn order_of_writing_changes_nothing_and_a_node_refuses_any_other_order() {
        let mut diamond = graph(&[("a", "b c"), ("b", "d"), ("c", "d"), ("d", "")]).unwrap();
        assert_eq!(diamond, graph(&[("d", ""), ("c", "d"), ("a", "b c"), ("b", "d")]).unwrap());
        assert_eq!((diamond.output[0].as_str(), diamond.check(|_| true)), ("a", Ok(())));
        diamond.steps.swap(0, 1);
        assert_eq!(diamond.check(|_| true).unwrap_err(), "step `b` needs `d`, which is no step before it");
    }

    #[test]
    fn a_cycle_is_named_without_the_steps_that_only_follow_it() {
        let cause = graph(&[("a", "b"), ("b", "c"), ("c", "b")]).unwrap_err();
        assert_eq!(cause, "its steps form a cycle: `b` comes after `c` comes after `b`");
        assert!(graph(&[("a", "a")]).unwrap_err().ends_with("`a` comes after `a`"));
    }
}
