//! The generations of an app's key. Names always come from the first, so that a rotation moves nothing.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::{Digest, Name, Purpose, Sealed, SecretKey, Unauthentic};

/// A key that can be replaced while it is in use. All that are derived from one ring turn together.
#[derive(Clone)]
pub struct Ring {
    first: SecretKey,
    /// How it derives from each later generation.
    path: Vec<Digest>,
    turns: Arc<RwLock<Turns>>,
    opens_retired: bool,
}

#[derive(Default)]
struct Turns {
    later: Vec<SecretKey>,
    /// The first generation that is not retired.
    floor: usize,
    sealing: usize,
}

impl From<SecretKey> for Ring {
    fn from(first: SecretKey) -> Self {
        Self { first, path: Vec::new(), turns: Arc::default(), opens_retired: false }
    }
}

impl Ring {
    /// Learns of the generations after the first, and that those before `floor` are retired.
    ///
    /// A new one does not seal yet, since other workers may not have it.
    pub fn update(&self, later: &[SecretKey], floor: usize) {
        let turns = &mut *self.turns.write();
        turns.later.extend(later.iter().skip(turns.later.len()).cloned());
        turns.floor = floor.clamp(turns.floor, turns.later.len());
        turns.sealing = turns.sealing.max(turns.floor);
    }

    /// Seals under the newest generation from now on. Any other holder does so once it has opened such a value.
    pub fn turn(&self) {
        let turns = &mut *self.turns.write();
        turns.sealing = turns.later.len();
    }

    /// Whether any other handle to it exists.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.turns) > 1
    }

    /// The same ring, for what is not sealed anew at a rotation.
    pub fn with_retired(self) -> Self {
        Self { opens_retired: true, ..self }
    }

    /// As [`SecretKey::derive`], for each generation.
    pub fn derive(&self, label: &str, context: &[&[u8]]) -> Self {
        let info = Digest::labelled(label, context);
        Self { first: self.first.expand(info), path: [&self.path[..], &[info]].concat(), ..self.clone() }
    }

    /// As [`SecretKey::name`].
    pub fn name(&self, label: &str, context: &[&[u8]]) -> Name {
        self.first.name(label, context)
    }

    fn generation(&self, number: usize) -> SecretKey {
        let later = number.checked_sub(1).and_then(|at| self.turns.read().later.get(at).cloned());
        later.map_or_else(|| self.first.clone(), |key| self.path.iter().fold(key, |key, info| key.expand(*info)))
    }

    /// The key to seal under.
    pub fn sealing(&self) -> SecretKey {
        let number = self.turns.read().sealing;
        self.generation(number)
    }

    /// The oldest that is not retired, which every worker has.
    pub fn settled(&self) -> SecretKey {
        let number = self.turns.read().floor;
        self.generation(number)
    }

    /// Tries each generation that counts, the newest first.
    pub fn attempt<T>(
        &self,
        sealed: Sealed,
        open: impl Fn(SecretKey, Sealed) -> Result<T, Unauthentic>,
    ) -> Result<T, Unauthentic> {
        let (oldest, newest) = {
            let turns = self.turns.read();
            (if self.opens_retired { 0 } else { turns.floor }, turns.later.len())
        };
        for number in (oldest + 1..=newest).rev() {
            if let Ok(opened) = open(self.generation(number), sealed.clone()) {
                let turns = &mut *self.turns.write();
                turns.sealing = turns.sealing.max(number);
                return Ok(opened);
            }
        }
        open(self.generation(oldest), sealed)
    }

    /// As [`SecretKey::open`].
    pub fn open(&self, purpose: Purpose, place: &[u8], sealed: Sealed) -> Result<Bytes, Unauthentic> {
        self.attempt(sealed, |key, sealed| key.open(purpose, place, sealed))
    }
}

#[test]
fn a_new_key_seals_once_one_holder_has_turned_and_a_retired_one_opens_nothing() {
    let (first, second, writer) = (SecretKey::generate(), [SecretKey::generate()], crate::Writer::generate());
    let [ours, theirs] = [(); 2].map(|()| Ring::from(first.clone()));
    let seal = |ring: &Ring| writer.seal(&ring.derive("use", &[]).sealing(), Purpose::Block, b"", &[b"x"]);
    let opens =
        |ring: &Ring, sealed: &Sealed| ring.derive("use", &[]).open(Purpose::Block, b"", sealed.clone()).is_ok();
    ours.update(&second, 0);
    let old = seal(&ours);
    assert!(opens(&theirs, &old));
    theirs.update(&second, 0);
    ours.turn();
    assert!(opens(&theirs, &seal(&ours)) && !opens(&first.clone().into(), &seal(&theirs)));
    ours.update(&second, 1);
    assert!(!opens(&ours, &old) && opens(&ours.clone().with_retired(), &old) && opens(&ours, &seal(&theirs)));
    assert_eq!(ours.name("log", &[]), first.name("log", &[]));
}
