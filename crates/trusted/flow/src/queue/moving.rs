//! A queue whose app has come from another cluster. Its records came with the state, and its envelopes did not.

use bytes::Bytes;
use cloister_state::Shelf;
use cloister_wire::api::Problem;
use cloister_wire::queue::RunId;
use cloister_wire::run::Phase;

use super::Queue;
use super::rows::{Key, fields};

/// Records in one commit, each with up to 64 KiB of headers.
const AT_ONCE: u32 = 32;

impl Queue {
    /// Where its large parcels are.
    pub fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    /// Owes an envelope for each step that is due, or that the old cluster was running.
    pub async fn resettle(&self) -> Result<(), Problem> {
        let mut from = Bytes::new();
        while let keys @ [.., last] = &self.rows().keys(Key::Record(None), from.clone(), AT_ONCE).await?[..] {
            from = [&last[..], &[0]].concat().into();
            let edit = self.edit().await?;
            for key in keys {
                let id = fields(key).map(|([], id)| RunId(id))?;
                let Some(mut record) = edit.record(id).await?.filter(|it| it.result.is_none()) else { continue };
                let mut owed = Vec::new();
                for (place, step) in (0..).zip(&mut record.steps) {
                    if let Phase::Claimed(..) = step.phase {
                        (step.phase, step.attempts) = (Phase::Due(0), step.attempts.saturating_sub(1));
                    }
                    owed.extend(matches!(step.phase, Phase::Due(_)).then_some(place));
                }
                edit.save(id, &record, &owed).await?;
            }
            edit.commit().await?;
        }
        Ok(())
    }
}
