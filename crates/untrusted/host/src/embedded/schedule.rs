//! Which message goes to the node next. Queues take turns, and none has more out than a node runs of one app.

use std::collections::{BTreeSet, HashMap, VecDeque};

use cloister_crypto::Name;
use cloister_wire::limits;
use tokio::time::Instant;

use crate::store::OUT_TIME;

/// It is not stored: after a restart, all messages are due.
#[derive(Default)]
pub(super) struct Schedule {
    messages: HashMap<u64, Message>,
    lines: HashMap<Name, Line>,
    /// The queues that have messages, the one whose turn it is first.
    turns: VecDeque<Name>,
}

struct Message {
    queue: Name,
    due: Instant,
    is_out: bool,
}

#[derive(Default)]
struct Line {
    waiting: BTreeSet<(Instant, u64)>,
    out: BTreeSet<(Instant, u64)>,
}

impl Line {
    fn next(&self) -> Option<(Instant, u64)> {
        let waiting = self.waiting.first().filter(|_| self.out.len() < limits::APP_DELIVERIES);
        waiting.into_iter().chain(self.out.first()).min().copied()
    }

    fn part(&mut self, is_out: bool) -> &mut BTreeSet<(Instant, u64)> {
        if is_out { &mut self.out } else { &mut self.waiting }
    }
}

impl Schedule {
    pub fn add(&mut self, queue: Name, ticket: u64, due: Instant) {
        self.insert(ticket, Message { queue, due, is_out: false });
    }

    fn insert(&mut self, ticket: u64, message: Message) {
        self.turns.extend((!self.lines.contains_key(&message.queue)).then_some(message.queue));
        self.lines.entry(message.queue).or_default().part(message.is_out).insert((message.due, ticket));
        self.messages.insert(ticket, message);
    }

    pub fn depth(&self) -> u64 {
        self.messages.len() as u64
    }

    /// Gives its queue.
    pub fn remove(&mut self, ticket: u64) -> Option<Name> {
        let Message { queue, due, is_out } = self.messages.remove(&ticket)?;
        self.lines.get_mut(&queue)?.part(is_out).remove(&(due, ticket));
        Some(queue)
    }

    /// The message that is to go out now, or else when to ask again.
    pub fn take(&mut self, now: Instant) -> Result<u64, Option<Instant>> {
        let mut earliest = None;
        for _ in 0..self.turns.len() {
            let Some(queue) = self.turns.pop_front() else { break };
            let Some((due, ticket)) = self.lines.get(&queue).and_then(Line::next) else {
                self.lines.remove(&queue);
                continue;
            };
            self.turns.push_back(queue);
            if due <= now {
                self.remove(ticket);
                self.insert(ticket, Message { queue, due: now + OUT_TIME, is_out: true });
                return Ok(ticket);
            }
            earliest = Some(earliest.map_or(due, |earliest| due.min(earliest)));
        }
        Err(earliest)
    }
}

#[test]
fn a_long_queue_holds_up_no_other() {
    let (mut schedule, now, most) = (Schedule::default(), Instant::now(), limits::APP_DELIVERIES);
    (0..1000).for_each(|ticket| schedule.add(Name([1; 32]), ticket, now));
    schedule.add(Name([2; 32]), 1000, now);
    let taken: Vec<_> = std::iter::from_fn(|| schedule.take(now).ok()).collect();
    assert_eq!((&taken[..3], taken.len()), (&[0, 1000, 1][..], most + 1));
    assert_eq!(schedule.take(now), Err(Some(now + OUT_TIME)));
    schedule.remove(0);
    assert_eq!(schedule.take(now), Ok(most as u64));
}
