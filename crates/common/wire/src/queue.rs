//! What passes between a caller and an app's queue.

use bytes::Bytes;
use cloister_crypto::{Digest, Name, PublicKey, Recipient, fixed_bytes};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::manifest::Version;
use crate::receipt::Salt;
use crate::roster::ClusterId;
use crate::{AppId, Format, Label, Malformed, Signed};

const WINDOW_BYTES: usize = 5;

fixed_bytes!(
    /// Names a queued call: its window, and then a hash of its order.
    RunId,
    16
);

impl RunId {
    /// A window is a second, counted from 1970.
    pub fn new(window: u64, digest: Digest) -> Self {
        let mut id = std::array::from_fn(|at| digest.0[at]);
        id[..WINDOW_BYTES].copy_from_slice(&window.to_be_bytes()[8 - WINDOW_BYTES..]);
        Self(id)
    }

    /// The id of the call that `signer` asks for with that order.
    pub fn of(signer: PublicKey, order: &Order) -> Self {
        Self::new(order.window, Digest::labelled("cloister run", &[&signer.0, &order.encode()]))
    }

    /// Its window.
    pub fn window(&self) -> u64 {
        self.0[..WINDOW_BYTES].iter().fold(0, |window, byte| window << 8 | u64::from(*byte))
    }

    /// What its result is sealed for.
    pub fn result_info(&self) -> Digest {
        Digest::labelled("cloister result", &[&self.0])
    }
}

/// Where requests for an app's queue go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inbox {
    /// What a host calls the queue.
    pub queue: Name,
    /// The key to seal them to.
    pub key: Recipient,
}

impl AppId {
    /// What a submission to this app is sealed for.
    pub fn submission_info(&self) -> Digest {
        Digest::labelled("cloister submission", &[&self.0])
    }
}

/// The headers of a request or an answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Headers(Vec<(String, Bytes)>);

impl From<&HeaderMap> for Headers {
    fn from(map: &HeaderMap) -> Self {
        Self(map.iter().map(|(name, value)| (name.as_str().into(), Bytes::copy_from_slice(value.as_bytes()))).collect())
    }
}

impl Headers {
    /// Reads them.
    pub fn parse(&self) -> Result<HeaderMap, Malformed> {
        // A map that is nearly full panics when it has to grow.
        let mut map = (self.0.len() <= 4096).then(HeaderMap::new).ok_or(Malformed::Shape("header"))?;
        for (name, value) in &self.0 {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_maybe_shared(value.clone()).ok());
            header.and_then(|(name, value)| map.try_append(name, value).ok()).ok_or(Malformed::Shape("header"))?;
        }
        Ok(map)
    }
}

/// A request without its body.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    /// The function or workflow.
    pub target: Label,
    /// The method.
    pub method: String,
    /// The path and query that it sees.
    pub path: String,
    /// The headers.
    pub headers: Headers,
    /// The SHA-256 of the body.
    pub body: Digest,
}

impl Format for Head {
    const NAME: &'static str = "request";
}

/// What a caller signs to have a call queued.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    /// The cluster.
    pub cluster: ClusterId,
    /// The app.
    pub app: AppId,
    /// The caller's clock, in seconds. Once an app has forgotten a call, it refuses that window and all before.
    pub window: u64,
    /// Makes two equal requests two calls.
    pub nonce: Salt,
    /// The request.
    pub head: Head,
    /// The key to seal the result to.
    pub reply_to: Recipient,
}

impl Format for Order {
    const NAME: &'static str = "order";
}

/// What a caller seals to an app's [`Inbox`].
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// The order.
    pub order: Signed<Order>,
    /// The request's body.
    pub body: Bytes,
}

impl Format for Submission {
    const NAME: &'static str = "submission";
}

/// An answer, whole.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub body: Bytes,
    /// In a result: the call's receipt.
    pub receipt: Option<Bytes>,
}

impl Format for Answer {
    const NAME: &'static str = "answer";
}

/// How far a queued call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// A host has it, and no node has recorded it yet.
    Submitted,
    /// A node has recorded it, and none of its steps has begun.
    Accepted,
    /// It has begun.
    Running,
    /// A step has failed, and will be tried again.
    Retrying,
    /// It has an answer.
    Completed,
    /// It has failed for good.
    Failed,
}

/// What its caller and the app's owner may learn of a queued call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallInfo {
    /// Its id.
    pub id: RunId,
    /// The function or workflow.
    pub target: Label,
    /// The version that it runs on.
    pub version: Version,
    /// Who asked for it.
    pub caller: Option<PublicKey>,
    /// The trigger that did, if nobody has.
    pub trigger: Option<Label>,
    /// How far it has come.
    pub status: Status,
    /// The steps that have finished.
    pub finished: Vec<Label>,
    /// The most attempts that one of its steps has had.
    pub attempts: u32,
    /// Why the last attempt that failed did.
    pub error: Option<String>,
    /// When it was recorded, by the host's clock, in milliseconds since 1970.
    pub accepted_ms: u64,
    /// Once it has ended: until when its result is kept.
    pub kept_until_ms: Option<u64>,
}
