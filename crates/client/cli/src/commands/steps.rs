//! Draws the steps of a receipt as a tree. Each hangs under the last step that it follows, or under its caller.

use std::collections::HashMap;
use std::fmt::Write;

use cloister_wire::receipt::{Outcome, Step};

/// The receipt has been verified, so each link leads backwards.
pub fn tree(steps: &[Step]) -> String {
    let (mut places, mut below) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (place, step) in steps.iter().enumerate() {
        let last = step.after.iter().filter_map(|name| places.get(name).copied()).max();
        below.entry(step.within.map(|place| place as usize).or(last)).or_default().push(place);
        places.extend(step.within.is_none().then_some((&step.name, place)));
    }
    let branches = |parent, indent: &str| {
        let places = below.get(&parent).into_iter().flatten().rev().enumerate();
        Vec::from_iter(places.map(|(from_end, place)| (*place, indent.to_owned(), from_end == 0)))
    };
    let (mut text, mut pending) = (String::new(), branches(None, "  "));
    while let Some((place, indent, is_last)) = pending.pop() {
        let _ = write!(text, "\n{indent}{} {}", if is_last { "└─" } else { "├─" }, line(&steps[place]));
        pending.extend(branches(Some(place), &format!("{indent}{}", if is_last { "   " } else { "│  " })));
    }
    text
}

fn line(Step { name, function, code, after, within, item, status, outcome, cpu_us, .. }: &Step) -> String {
    let mut text = match (item, within) {
        (Some(item), _) => format!("item {item}"),
        (None, Some(_)) => format!("calls {function}"),
        (None, None) if name == function => name.to_string(),
        (None, None) => format!("{name} ({function})"),
    };
    let _ = write!(text, "  code {code:.12}, {cpu_us} µs, ");
    let _ = match outcome {
        Outcome::Completed => write!(text, "answered {status}"),
        _ => write!(text, "{}", super::receipt::outcome(*outcome)),
    };
    if after.len() > 1 {
        let _ = write!(text, "; after {}", Vec::from_iter(after.iter().map(|name| name.as_str())).join(", "));
    }
    text
}
