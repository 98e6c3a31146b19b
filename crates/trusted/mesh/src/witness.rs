//! A node in the role of a witness. It keeps everything in memory, so a restart makes it another.

use std::sync::Arc;
use std::time::Duration;

use cloister_crypto::{Digest, WriterId};
use cloister_link::net::Listener;
use cloister_state::lease::Stamp;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::limits;
use cloister_wire::peer::{Standing, ToWitness};
use cloister_wire::roster::{Genesis, Role};
use cloister_wire::witness::{Closing, Ledgers, Succession};
use parking_lot::Mutex;

use crate::{Line, Mesh, Peer, Reply, reply, request};

/// A witness.
pub struct Witness {
    mesh: Arc<Mesh>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last set that it has been part of.
    line: Option<Line>,
    rules: cloister_state::Witness,
    /// The keeper that it has granted the lease to, its term, and when.
    keeper: Option<(WriterId, Duration, Stamp)>,
}

fn elsewhere() -> Problem {
    Cause::Conflict.because("the witness is not in that set")
}

impl State {
    fn number_of(&self, set: Digest) -> Result<u32, Problem> {
        self.line.as_ref().filter(|line| line.id == set).map(|line| line.set.number).ok_or_else(elsewhere)
    }
}

impl Witness {
    /// Serves for ever.
    pub async fn serve(mesh: Arc<Mesh>, listener: Listener) {
        let witness = Arc::new(Self { mesh: mesh.clone(), state: Mutex::default() });
        let answer = move |peer: Arc<Peer>, asked: http::Request<_>| {
            let witness = witness.clone();
            request(asked, move |asked| async move { witness.answer(&peer, asked) })
        };
        mesh.listen(listener, answer).await;
    }

    fn answer(&self, peer: &Peer, asked: ToWitness) -> Reply {
        let (state, card) = (&mut *self.state.lock(), peer.admitted().map(|(card, _)| card));
        let keeper = card.filter(|card| card.role == Role::Keeper).map(|card| card.node);
        match (asked, keeper) {
            (ToWitness::Standing, _) => reply(Standing {
                succession: state.line.as_ref().map(|line| line.succession.clone()),
                successors: state.rules.successors().map(Vec::from),
            }),
            (ToWitness::Open { genesis, succession, ledgers }, _) => {
                self.open(state, peer, &genesis, succession, ledgers)
            }
            (ToWitness::Advance { set, votes, retirements }, _) if card.is_some() => {
                let number = state.number_of(set)?;
                let heads: Vec<_> = votes.into_iter().map(|vote| state.rules.advance(number, vote)).collect();
                retirements.iter().for_each(|retirement| state.rules.retire(retirement));
                reply(heads)
            }
            (ToWitness::Lease { set, term_ms }, Some(keeper)) => {
                let (_, now) = (state.number_of(set)?, self.mesh.vault().clock().now());
                let is_free =
                    state.keeper.is_none_or(|(holder, term, since)| holder == keeper || now.is_past(term, since));
                if is_free {
                    state.keeper =
                        term_ms.map(|ms| (keeper, Duration::from_millis(ms).min(limits::LONGEST_LEASE), now));
                }
                reply(is_free)
            }
            (ToWitness::Copy { set }, Some(_)) => {
                state.number_of(set).and_then(|_| reply(state.rules.ledgers().clone()))
            }
            (ToWitness::Close { set, to }, Some(_)) => {
                state.rules.close(state.number_of(set)?, &to).then_some(()).ok_or_else(elsewhere)?;
                reply((self.mesh.sign(&Closing { from: set, to }), state.rules.ledgers().clone()))
            }
            _ => Err(Cause::Forbidden.because("the witness does not take that from this node")),
        }
    }

    /// A chain is public, and the ledgers are not in it. So only a keeper of the chain's own roster is believed.
    fn open(
        &self,
        state: &mut State,
        peer: &Peer,
        genesis: &Genesis,
        succession: Succession,
        ledgers: Ledgers,
    ) -> Reply {
        let refuse = |cause: &dyn std::fmt::Display| Cause::Forbidden.because(cause);
        peer.appraise(&genesis.roster).map_err(|cause| refuse(&cause))?;
        let line = Line::new(genesis, succession).filter(|line| line.set.keys.contains(&self.mesh.card().key));
        let line = line.filter(|_| peer.claimed().role == Role::Keeper).ok_or_else(elsewhere)?;
        match state.line.as_ref().map(|own| &own.set) {
            Some(own) if *own == line.set => return reply(()),
            Some(own) if own.cluster != line.set.cluster || !line.set.follows(own) => return Err(elsewhere()),
            Some(own) if own.era != line.set.era => state.rules = Default::default(),
            Some(_) => {}
            None => drop(self.mesh.adopt(&genesis.roster, Some(line.set.cluster)).map_err(|cause| refuse(&cause))?),
        }
        state.rules.open(line.set.number, ledgers);
        state.line = Some(line);
        reply(())
    }
}
