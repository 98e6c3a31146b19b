//! Each app's audit log. An entry is written together with what it tells of, or before that.
//!
//! A worker is given the keys of all apps. So the cluster keeps one list of workers, and each log catches up with it.

use bytes::Bytes;
use cloister_crypto::Digest;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::audit::{Entry, Event, Head, Lineage};
use cloister_wire::peer::Enlisted;
use cloister_wire::state::{Found, Read, Writes};
use cloister_wire::{Format, Label, limits, unix_millis};

use crate::app::ARCHIVE;
use crate::changes::overtaken;
use crate::{App, Keeper, Row};

/// The record of a worker that has joined. No app has such a name.
pub(crate) fn joined(seniority: Option<u64>) -> Bytes {
    format!("{ARCHIVE}~joined/{}", seniority.map(|it| format!("{it:020}")).unwrap_or_default()).into()
}

fn decode<T: Format>(bytes: &[u8]) -> Result<T, Problem> {
    T::decode(bytes).map_err(|cause| Cause::Unavailable.because(cause))
}

fn released(Enlisted { node, platform, measurement, .. }: Enlisted) -> Event {
    Event::Released { node, platform, measurement }
}

/// Moves `head` on, and gives the writes of the entries and of itself.
fn extend(head: &mut Head, events: impl IntoIterator<Item = Event>) -> Writes {
    let mut writes = Writes::new();
    for event in events {
        let entry = Entry { previous: head.last, time_ms: unix_millis(), event }.encode();
        (head.last, head.length) = (Digest::of(&entry), head.length + 1);
        writes.push((Row::Entry(Some(head.length - 1)).of(&head.app), Some(entry.into())));
    }
    writes.push((Row::Head.of(&head.app), Some(head.encode().into())));
    writes
}

impl Keeper {
    /// Where an app's log ends.
    pub async fn audit_head(&self, app: &App) -> Result<Head, Problem> {
        Ok(self.read_head(app).await?.0)
    }

    /// An app's lineage.
    pub async fn lineage(&self, app: &Label) -> Result<Lineage, Problem> {
        self.row(&Row::Lineage.of(app)).await?.map_or(Ok(Lineage::default()), |bytes| decode(&bytes))
    }

    /// The head, and the check that it is still that.
    async fn read_head(&self, app: &App) -> Result<(Head, (Read, Found)), Problem> {
        let key = Row::Head.of(&app.name);
        let stored = self.row(&key).await?;
        let head = stored.as_deref().map_or_else(|| Ok(Head::new(app.name.clone(), app.record.owner)), decode)?;
        Ok((head, (Read::Key(key.clone()), Found { entries: Vec::from_iter(stored.map(|it| (key, it))), next: None })))
    }

    /// The writes that add `events`, and their check.
    pub(crate) async fn entries(&self, app: &App, mut events: Vec<Event>) -> Result<((Read, Found), Writes), Problem> {
        let ((mut head, check), mut writes) = (self.read_head(app).await?, Writes::new());
        if events.iter().any(Event::is_lineage) {
            let mut lineage = self.lineage(&app.name).await?;
            lineage.0.extend(events.iter().filter(|event| event.is_lineage()).cloned());
            writes.push((Row::Lineage.of(&app.name), Some(lineage.encode().into())));
        }
        if head.joined.is_none() {
            head.joined = Some(self.sequence());
            events.extend(self.workers.borrow().values().cloned().map(released));
        }
        writes.extend(extend(&mut head, events));
        Ok((check, writes))
    }

    /// Adds an entry for each worker that has joined since the log last looked.
    pub(crate) async fn note_workers(&self, app: &App) -> Result<(), Problem> {
        // The log of an app on its way is being copied, and must stay as it is.
        while !self.records.is_alone() && app.record.passage.is_none() {
            let (mut head, check) = self.read_head(app).await?;
            let Some(from) = head.joined else { break };
            let page =
                Read::Range { prefix: joined(None), from: joined(Some(from)), limit: limits::SCAN, values: true };
            let workers = self.read(&page).await?.entries.into_iter().map(|(_, value)| decode::<Enlisted>(&value));
            let workers = workers.collect::<Result<Vec<_>, _>>()?;
            let Some(last) = workers.last() else { break };
            head.joined = Some(last.seniority + 1);
            let writes = extend(&mut head, workers.into_iter().map(released));
            self.edit(|| Ok((vec![check], writes))).await?.then_some(()).ok_or_else(|| overtaken(&app.name))?;
        }
        Ok(())
    }
}
