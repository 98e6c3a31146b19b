//! The operator's say: which owners may have apps, how much, and when the CA gets a new key.

use cloister_crypto::PublicKey;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::host::Owners;
use cloister_wire::operator::{Admitted, Allowance, Order};
use cloister_wire::stored::Authorities;
use cloister_wire::{Format, limits};

use crate::{App, Keeper};

/// What the records of admitted owners start with.
pub(crate) const OWNERS: &str = "~owners/";
/// The record of the CA's keys.
pub(crate) const AUTHORITIES: &str = "~authorities/";

impl Keeper {
    /// Checks that `key` is the operator's.
    pub fn check_operator(&self, key: PublicKey) -> Result<(), Problem> {
        (self.operator == Some(key)).then_some(()).ok_or_else(|| {
            Cause::Forbidden.because(format!(
                "only the operator may do this; they can name your key, with `cloister up --operator {key}`"
            ))
        })
    }

    /// Checks that `owner` may have apps here at all.
    pub fn admit(&self, owner: PublicKey) -> Result<(), Problem> {
        match (self.cluster().roster().owner, &self.owners) {
            (Some(only), _) if only != owner => Err(Cause::Forbidden
                .because(format!("this cluster was made for one owner, {only}, and your key is {owner}"))),
            (None, Owners::Only(listed)) if !listed.contains(&owner) && !self.admitted.read().contains_key(&owner) => {
                Err(Cause::Forbidden.because(format!(
                    "the operator has not admitted your key; they can, with `cloister up --admit {owner}`, \
                     or with `cloister operator admit`"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The same for an app's owner, by their present key or their first.
    pub fn admit_either(&self, present: PublicKey, first: PublicKey) -> Result<(), Problem> {
        self.admit(first).or_else(|_| self.admit(present))
    }

    /// The same for whoever sends a change, who may be acting for another.
    pub fn admit_sender(&self, key: PublicKey) -> Result<(), Problem> {
        self.admit(key).or_else(|refusal| self.any_app(|app| app.rules.knows(key)).then_some(()).ok_or(refusal))
    }

    /// The owners whom the operator has admitted by an order.
    pub fn admitted(&self) -> Admitted {
        self.admitted.read().clone()
    }

    /// Differs once any of their allowances does.
    pub fn allowances(&self) -> u64 {
        self.allowances.load(std::sync::atomic::Ordering::SeqCst)
    }

    fn allowance(&self, present: &PublicKey, first: PublicKey) -> Allowance {
        let admitted = self.admitted.read();
        admitted.get(&first).or(admitted.get(present)).copied().unwrap_or_default()
    }

    /// The bytes of state that the operator allows `app`, in place of the node's quota.
    pub fn quota(&self, app: &App) -> Option<u64> {
        self.allowance(&app.rules.owner, app.record.owner).state
    }

    /// Checks that an owner, by their present key and their first, has room for one more app.
    pub fn check_room(&self, present: &PublicKey, first: PublicKey) -> Result<(), Problem> {
        let is_theirs =
            |app: &&App| app.record.key.is_some() && (app.record.owner == first || app.rules.owner == *present);
        let has = |limit| self.apps().iter().map(|app| &**app).filter(is_theirs).count() >= limit;
        match self.allowance(present, first).apps {
            _ if self.app_count() >= limits::APPS => {
                Err(format!("this cluster is at its limit of {} apps", limits::APPS))
            }
            Some(limit) if has(limit) => Err(format!(
                "you are at your quota of {limit} apps; the operator can raise it, with `cloister operator admit`"
            )),
            _ => Ok(()),
        }
        .map_err(|cause| Cause::OverLimit.because(cause))
    }

    pub(crate) async fn obey(&self, order: Order) -> Result<(), Problem> {
        let (cluster, old) = (self.cluster(), self.cluster().authorities.read().clone());
        let authorities = |new: Authorities| (AUTHORITIES.into(), Some(new.encode().into()));
        let write = match order {
            Order::Admit(_, Some(_)) if self.admitted.read().len() >= limits::APPS => {
                return Err(Cause::OverLimit.because(format!("the cluster is at its limit of {} owners", limits::APPS)));
            }
            Order::Admit(key, allowance) => (format!("{OWNERS}{key}").into(), allowance.map(|it| it.encode().into())),
            Order::PrepareCa if old.next.is_some() => return Ok(()),
            Order::PrepareCa => {
                authorities(Authorities { next: Some(cluster.voice.new_authority(&cluster.vault)?), ..old })
            }
            Order::SwitchCa => {
                let none =
                    || Cause::Invalid.because("the CA has no next key: run `cloister operator prepare-ca` first");
                authorities(Authorities {
                    generation: old.generation + 1,
                    present: Some(old.next.ok_or_else(none)?),
                    next: None,
                })
            }
        };
        self.edit(|| Ok((Vec::new(), vec![write]))).await.map(drop)
    }
}
