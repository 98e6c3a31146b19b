//! Checks what another cluster says of an app. A record that could not be read would stop every node.

use std::collections::HashSet;

use bytes::Bytes;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::audit::Head;
use cloister_wire::caller::{Caller, OWNER};
use cloister_wire::manifest::{Manifest, Version};
use cloister_wire::rules::Rules;
use cloister_wire::secret::{Generated, check_secret_name};
use cloister_wire::stored::AppRecord;
use cloister_wire::{Format, Label, Malformed, limits};

use crate::{App, Keeper, Row};

/// No true counter comes near this, and none that is below it can overflow.
const COUNTERS: u64 = 1 << 48;

impl App {
    /// Gives the value to store for one of its rows, and notes the version that it holds.
    pub fn check_row(&self, key: &[u8], value: Bytes, versions: &mut HashSet<Version>) -> Result<Bytes, String> {
        let (app, text) = (&self.name, |cause: Malformed| cause.to_string());
        let rest = |kind: Row| str::from_utf8(key.strip_prefix(&kind.of(app)[..])?).ok();
        if let Some(name) = rest(Row::Secret("")).filter(|_| value.len() as u64 <= limits::SECRET) {
            check_secret_name(name)?;
        } else if let Some(name) = rest(Row::Generated("")) {
            check_secret_name(name).and(Generated::decode(&value).map_err(text))?;
        } else if let Some(name) = rest(Row::Caller("")).filter(|name| *name != OWNER) {
            name.parse::<Label>().and(Caller::decode(&value).map_err(text))?;
        } else if key == Row::Head.of(app) {
            let head = Head::decode(&value).map_err(text)?;
            let is_its = (&head.app, head.owner) == (app, self.record.owner) && head.length < COUNTERS;
            return is_its
                .then(|| Head { joined: None, ..head }.encode().into())
                .ok_or("its audit log is another's".into());
        } else if rest(Row::Entry(None)).is_none_or(|number| number.len() != 20) {
            let manifest = Manifest::decode(&value).map_err(text)?;
            if manifest.name != *app || key != Row::Version(manifest.version()).of(app) {
                return Err("a row is not the app's".into());
            }
            manifest.check().map(|()| versions.insert(manifest.version()))?;
        }
        Ok(value)
    }

    /// Its record here, from the one that it had. `versions` have come.
    pub fn adopted(&self, old: AppRecord, versions: &HashSet<Version>) -> Result<AppRecord, String> {
        let (own, rules) = (&self.record, old.rules());
        let proven =
            |it: &Rules| (it.owner, it.board.clone(), it.delegates.clone(), it.moves.clone(), it.shares.clone());
        if proven(&rules) != proven(&self.rules) {
            return Err("its rules are not those of its lineage".into());
        } else if !old.versions.iter().chain(&old.lingering).all(|version| versions.contains(version)) {
            return Err("a version is missing".into());
        } else if old.counter.max(rules.motions) >= COUNTERS
            || old.encode().len() as u64 > limits::MIB
            || old.versions.len() + old.lingering.len() > versions.len() + limits::VERSIONS_KEPT
        {
            return Err("its record is over a limit".into());
        }
        // A mark of the state that it had here before must not be taken for one of this state.
        let counter = old.counter.max(own.counter) + 1;
        let AppRecord { time_ms, versions, lingering, grants, recovery, came_by, past_eras, .. } = old;
        let rules = Some(rules);
        Ok(AppRecord {
            counter,
            born: counter,
            time_ms,
            versions,
            lingering,
            rules,
            grants,
            recovery,
            came_by,
            past_eras,
            ..own.clone()
        })
    }

    /// Checks that it is within the limits of any app, and that its rules say what is true of it.
    pub fn check_whole(&self) -> Result<(), String> {
        let (record, rules) = (&self.record, &self.rules);
        let counts = [
            (self.secrets.len(), limits::SECRETS),
            (self.callers.len(), limits::CALLERS),
            (self.issuers.len(), limits::ISSUERS),
        ];
        let keeps_seal = |(_, manifest): (_, &Manifest)| match &rules.seal {
            Some(seal) => {
                // With no board, it could not have left.
                manifest.sealed
                    && rules.board.is_some()
                    && seal.version == record.versions.last().copied()
                    && manifest.egress().is_subset(&seal.egress)
                    && record.grants.is_empty()
                    && rules.shares.is_none()
            }
            None => !manifest.sealed,
        };
        if counts.iter().any(|(count, limit)| count > limit) {
            Err("it is over a limit".into())
        } else if !self.kept().all(keeps_seal) || record.recovery.is_some() != rules.shares.is_some() {
            Err("its rules do not fit it".into())
        } else {
            Ok(())
        }
    }
}

impl Keeper {
    /// Checks that an app which has come could have been deployed here. Only on one machine is its sealing known.
    pub async fn check_fit(&self, app: &App) -> Result<(), Problem> {
        let Some((_, manifest)) = app.current() else { return Ok(()) };
        if manifest.witnessed && self.cluster().roster().witnesses.is_empty() {
            return Err(Cause::Forbidden.because("the app is `witnessed`, and this cluster has no witnesses"));
        }
        self.check_kept(app, manifest).await.map_err(|problem| Cause::Forbidden.because(problem))
    }
}
