//! How the two ends of a connection show each other who they are.
//!
//! Hardware makes evidence slowly, so a node has one piece for a key in its memory, and signs each connection with that.

use std::io;
use std::sync::OnceLock;

use cloister_verify::{Facts, Refusal, Roots};
use cloister_wire::attestation::{Binding, Evidence};
use cloister_wire::peer::{Card, Greeting};
use cloister_wire::roster::{ClusterId, Roster};
use cloister_wire::{Format, limits, unix_millis};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The other end of a connection.
pub struct Peer {
    card: Card,
    evidence: Evidence,
    /// The same program runs in other clusters, so the roster is not enough.
    pub(crate) cluster: Option<ClusterId>,
    facts: OnceLock<Facts>,
}

impl Peer {
    /// Who it is, once it has passed the roster.
    pub fn admitted(&self) -> Option<(&Card, &Facts)> {
        self.facts.get().map(|facts| (&self.card, facts))
    }

    pub(crate) fn appraise(&self, roster: &Roster) -> Result<Facts, Refusal> {
        Roots::default().appraise_peer(roster, &self.card, &self.evidence, unix_millis() / 1000)
    }

    pub(crate) fn admit(&self, roster: &Roster) -> Result<(&Card, &Facts), Refusal> {
        if let Some(admitted) = self.admitted() {
            return Ok(admitted);
        }
        self.appraise(roster).map(|facts| (&self.card, self.facts.get_or_init(|| facts)))
    }

    pub(crate) fn claimed(&self) -> &Card {
        &self.card
    }
}

/// Sends `ours`, and reads theirs, which has to be signed for that end of that connection. Its evidence is not judged yet.
pub(crate) async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ours: &Greeting,
    expected: (Binding, bool),
) -> io::Result<Peer> {
    let ((mut reader, mut writer), ours) = (tokio::io::split(stream), ours.encode());
    let send = async {
        writer.write_all(&[&(ours.len() as u32).to_be_bytes()[..], &ours].concat()).await?;
        writer.flush().await
    };
    let receive = async {
        let (length, mut theirs) = (u64::from(reader.read_u32().await?), Vec::new());
        reader.take(length.min(2 * limits::EVIDENCE)).read_to_end(&mut theirs).await.map(|_| theirs)
    };
    let ((), theirs) = tokio::try_join!(send, receive)?;
    let Greeting { card, evidence, presence } = Greeting::decode(&theirs).map_err(io::Error::other)?;
    let presence = presence.verify().ok().filter(|it| it.signer == card.key).map(|it| it.value);
    let presence = presence.filter(|it| (it.binding, it.has_dialled) == expected);
    let cluster = presence.ok_or_else(|| io::Error::other("its greeting is for another connection"))?.cluster;
    Ok(Peer { card, evidence, cluster, facts: OnceLock::new() })
}
