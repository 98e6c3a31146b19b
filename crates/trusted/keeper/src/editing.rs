//! All writes to the records of apps. A worker hands each to the keeper that leads.

use std::sync::Arc;

use cloister_wire::api::{Cause, Problem};
use cloister_wire::attestation::Subject;
use cloister_wire::audit::Event;
use cloister_wire::change::Action;
use cloister_wire::passage::recovery_signer;
use cloister_wire::peer::{Edit, ToKeeper};
use cloister_wire::state::{Found, Position, Read, Writes};
use cloister_wire::stored::AppRecord;
use cloister_wire::{Format, Label, limits};

use crate::changes::overtaken;
use crate::effects::Setting;
use crate::voice::Voice;
use crate::{App, Keeper, Row};

impl Keeper {
    /// Makes an edit durable, and then visible on every worker. After an error it may still take effect.
    pub async fn submit(&self, edit: Edit) -> Result<(), Problem> {
        let Voice::Lent(keepers) = &self.cluster().voice else { return self.perform(edit).await };
        let time = limits::HOST_TIME + cloister_state::lease::GRANTER_TERMS * limits::LONGEST_LEASE;
        let number = matches!(edit, Edit::Change { .. } | Edit::Revise { .. }).then(|| {
            let (sent, _) = &mut *self.commits.lock();
            (*sent += 1, *sent).1
        });
        let committed = keepers.ask_patiently::<Vec<Position>>(&ToKeeper::Edit(edit.into()), time).await;
        match (&committed, number, &mut *self.commits.lock()) {
            (Ok(_), Some(number), (_, doubt)) => drop(doubt.take_if(|then| *then < number)),
            (Err(problem), Some(_), (sent, doubt)) if problem.status >= 500 => *doubt = Some(*sent),
            _ => {}
        }
        self.reach(&committed?).await
    }

    /// Whether a change may yet take effect: a keeper that died may have left its block for the next to find.
    pub fn is_in_doubt(&self) -> bool {
        self.commits.lock().1.is_some()
    }

    /// Takes a step of the cluster's own: replaces the record of an app that was `before`, with more `writes`.
    pub async fn revise(
        &self,
        (app, before): (&Label, Option<&App>),
        (record, mut writes): (AppRecord, Writes),
        event: Option<Event>,
    ) -> Result<Arc<App>, Problem> {
        let expected = before.map(App::stamp).unwrap_or_default();
        writes.push((Row::App.of(app), Some(AppRecord { revision: expected.1 + 1, ..record }.encode().into())));
        self.submit(Edit::Revise { app: app.clone(), expected, writes, event }).await?;
        self.app(app.as_str()).ok_or_else(|| overtaken(app))
    }

    /// The same, for a step that only edits the record.
    pub async fn amend(
        &self,
        app: &App,
        edit: impl FnOnce(&mut AppRecord),
        event: Option<Event>,
    ) -> Result<Arc<App>, Problem> {
        let mut record = app.record.clone();
        edit(&mut record);
        self.revise((&app.name, Some(app)), (record, Vec::new()), event).await
    }

    pub(crate) async fn perform(&self, edit: Edit) -> Result<(), Problem> {
        let _turn = self.editing.lock().await;
        self.settle().await?;
        match edit {
            Edit::Change { filing, binding, key, in_use } => {
                let authorised = self.authorise(filing, key)?;
                self.check_durable(&authorised).await?;
                let (app, filing, change) = (&authorised.app, authorised.filing, &authorised.change);
                let (enclosure, key, in_use) = (filing.enclosure.as_ref(), &authorised.key, &in_use);
                let (record, mut writes) = app.effects(
                    change,
                    Setting { enclosure, binding, key, era: self.era(), time_ms: authorised.time_ms, in_use },
                )?;
                let mut events = vec![Event::Changed(filing.petition)];
                if let (Action::Share { .. }, Some((key, _))) = (&change.action, &record.recovery) {
                    let shares = Subject::Shares { app: app.id, key: recovery_signer(key).public() };
                    events.push(Event::Stated(self.cluster().state_that(shares).await?));
                }
                writes.push((Row::App.of(&app.name), Some(record.encode().into())));
                self.write(&app.name, Some(app), writes, events).await?;
                if matches!(change.action, Action::Delete | Action::DeleteSecret(_)) {
                    self.forget_deleted().await;
                }
                Ok(())
            }
            Edit::Revise { app: name, expected, writes, event } => {
                let app = self.app(name.as_str());
                if app.as_deref().map(App::stamp).unwrap_or_default() != expected {
                    return Err(overtaken(&name));
                }
                self.write(&name, app.as_deref(), writes, Vec::from_iter(event)).await
            }
            Edit::Note { app, event } => {
                let app = self.app(app.as_str()).ok_or_else(|| Cause::NotFound.because("there is no such app"))?;
                app.check_at_home()?;
                self.note_workers(&app).await?;
                if event.is_some() {
                    self.write(&app.name, Some(&app), Vec::new(), Vec::from_iter(event)).await
                } else {
                    Ok(())
                }
            }
            Edit::Order(order) => self.obey(order).await,
        }
    }

    /// Else the keys and secrets that were deleted would stay in the log until its next checkpoint, which covers a failure.
    async fn forget_deleted(&self) {
        let _ = self.records.rewrite().await;
    }

    /// Makes `writes` together with the entries for `events`, unless the app is no longer as it was `before`.
    async fn write(
        &self,
        name: &Label,
        before: Option<&App>,
        mut writes: Writes,
        events: Vec<Event>,
    ) -> Result<(), Problem> {
        let (key, stored) = (Row::App.of(name), self.row(&Row::App.of(name)).await?);
        let now =
            stored.as_deref().map(AppRecord::decode).transpose().map_err(|cause| Cause::Unavailable.because(cause))?;
        if now.map(|it| (it.counter, it.revision)).unwrap_or_default() != before.map(App::stamp).unwrap_or_default() {
            return Err(overtaken(name));
        }
        let mut checks =
            vec![(Read::Key(key.clone()), Found { entries: Vec::from_iter(stored.map(|it| (key, it))), next: None })];
        if let Some(app) = before.filter(|_| !events.is_empty()) {
            self.note_workers(app).await?;
            let (check, entries) = self.entries(app, events).await?;
            checks.push(check);
            writes.extend(entries);
        }
        self.edit(|| Ok((checks, writes))).await?.then_some(()).ok_or_else(|| overtaken(name))
    }
}
