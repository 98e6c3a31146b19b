//! The platform's own HTTP routes: their headers, their JSON and their errors.

use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};

pub use crate::description::*;
use crate::roster::ClusterId;
use crate::{Label, Origin};

/// Where the platform's routes are.
pub const PREFIX: &str = "/.cloister/v1/";

/// The name of the app that a call or a route is about, and what follows it. Both are empty if there is none.
pub fn app_in(path: &str) -> (&str, &str) {
    let path = path.strip_prefix(PREFIX).map_or(path.strip_prefix('/'), |route| route.strip_prefix("apps/"));
    path.map(|path| path.split_once('/').unwrap_or((path, ""))).unwrap_or_default()
}

/// The longest that a node holds a request that waits for a receipt, or for lines of a log.
pub const LONG_POLL: Duration = Duration::from_secs(20);

/// The platform's headers. A function sets none that starts with `cloister-`, and sees only [`header::IDENTITY`].
pub mod header {
    use http::HeaderName;

    /// What they all start with.
    pub const PREFIX: &str = "cloister-";
    /// In a request: a signed introduction, in base64.
    pub const CALLER: HeaderName = HeaderName::from_static("cloister-caller");
    /// In a request: the id that the app must have.
    pub const APP: HeaderName = HeaderName::from_static("cloister-app");
    /// In a request, with any value: asks for a receipt.
    pub const RECEIPT: HeaderName = HeaderName::from_static("cloister-receipt");
    /// In the owner's request to a command, with any value: asks for a [`crate::stdio`] stream.
    pub const STDIO: HeaderName = HeaderName::from_static("cloister-stdio");
    /// In an answer, and then in later requests: a [`crate::mark::Mark`].
    pub const MARK: HeaderName = HeaderName::from_static("cloister-mark");
    /// In an answer, with any value: the function may still write, so the answer's marks may not cover all.
    pub const WRITING: HeaderName = HeaderName::from_static("cloister-writing");
    /// In an answer: the id by which its receipt is fetched.
    pub const CALL: HeaderName = HeaderName::from_static("cloister-call");
    /// In an answer, with any value: the body is the platform's error, and not the function's.
    pub const PROBLEM: HeaderName = HeaderName::from_static("cloister-problem");

    /// In a request: the version that the app must have.
    pub const VERSION: HeaderName = HeaderName::from_static("cloister-version");

    /// In a request: which of the clients that share its connection has sent it.
    pub const CLIENT: HeaderName = HeaderName::from_static("cloister-client");

    /// To a function: the name under which its caller was admitted.
    pub const WHO: HeaderName = HeaderName::from_static("cloister-who");
    /// To a function: which of that caller's subjects it is, percent-encoded.
    pub const SUBJECT: HeaderName = HeaderName::from_static("cloister-subject");
    /// To a function: the claims of its caller's JWT, as the token encodes them.
    pub const CLAIMS: HeaderName = HeaderName::from_static("cloister-claims");
    /// Those three.
    pub const IDENTITY: [HeaderName; 3] = [WHO, SUBJECT, CLAIMS];

    /// Between workers, in a caller's request that is passed on: each certificate of its handshake, in base64.
    pub const CERTIFICATE: HeaderName = HeaderName::from_static("cloister-certificate");
    /// Between nodes, with any value: the request is the node's own, and no caller's.
    pub const OWN: HeaderName = HeaderName::from_static("cloister-own");
    /// Between workers, in a caller's request that is passed on: the binding of the caller's connection.
    pub const BINDING: HeaderName = HeaderName::from_static("cloister-binding");
    /// In the answer to that, with any value: this worker does not lead the app's state.
    pub const MISROUTED: HeaderName = HeaderName::from_static("cloister-misrouted");

    /// Removes them all.
    pub fn strip(headers: &mut http::HeaderMap) {
        let ours: Vec<_> = headers.keys().filter(|name| name.as_str().starts_with(PREFIX)).cloned().collect();
        ours.iter().for_each(|name| drop(headers.remove(name)));
    }
}

/// Headers that functions and callers use, and that mean something to the platform too.
pub mod shared_header {
    use http::HeaderName;

    /// In a request: makes it safe to repeat.
    pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
    /// In an answer: it is that of an earlier call with the same key.
    pub const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");
    /// In a step's answer: the branch that it chooses.
    pub const BRANCH: HeaderName = HeaderName::from_static("workflow-branch");
}

/// What follows a function's name in the host by which another function of its app calls it.
pub const SIBLINGS: &str = ".cloister.internal";

/// One line that a function wrote, or that the node wrote about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    /// The host's clock, in milliseconds since 1970.
    pub time_ms: u64,
    /// The function.
    pub function: String,
    /// `stdout`, `stderr`, a level of `wasi:logging`, or `node`.
    pub source: String,
    /// The line, without its end.
    pub text: String,
}

/// Some lines of an app's log.
#[derive(Debug, Serialize, Deserialize)]
pub struct LogPage {
    /// The lines, oldest first.
    pub lines: Vec<LogLine>,
    /// Where the next page starts.
    pub next: u64,
    /// Where the log ends at present.
    pub end: u64,
}

/// Why the platform refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The request is malformed.
    BadRequest,
    /// The manifest, code or secret is not acceptable.
    Invalid,
    /// The caller did not prove a key.
    Unauthenticated,
    /// The caller's key lacks the right.
    Forbidden,
    /// No such app, function, route or receipt.
    NotFound,
    /// Another change came first.
    Conflict,
    /// The name belongs to another app than the caller pinned.
    WrongApp,
    /// The app runs another version than the caller pinned.
    WrongVersion,
    /// The app has moved to another cluster, and nothing was done.
    Moved,
    /// The connection was made for another name than the request's, and nothing was done.
    Misdirected,
    /// The body is over a limit.
    TooLarge,
    /// The app or function is at a limit.
    OverLimit,
    /// The function has had all the calls that its owner allowed.
    Spent,
    /// The function failed.
    FunctionFailed,
    /// A step of a workflow refused its input.
    StepRefused,
    /// The idempotency key has been used for another request.
    KeyReused,
    /// What the host returned failed its check.
    Tampered,
    /// Another cluster failed the app's policy.
    Untrusted,
    /// The node lacks history that the caller's mark proves.
    RolledBack,
    /// The node is full or stopping, or its store is failing.
    Unavailable,
    /// The app waits for its owner to sign a new era.
    Frozen,
    /// The function ran out of time.
    OutOfTime,
    /// The host has no room.
    DiskFull,
    /// The app's state is at its quota.
    OverQuota,
    /// A cause from a later release.
    #[serde(other)]
    Other,
}

impl Cause {
    /// The status that goes with it.
    pub fn status(self) -> StatusCode {
        match self {
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Conflict => StatusCode::CONFLICT,
            Self::WrongApp | Self::WrongVersion => StatusCode::PRECONDITION_FAILED,
            Self::Moved | Self::Misdirected => StatusCode::MISDIRECTED_REQUEST,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Invalid | Self::StepRefused | Self::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Self::OverLimit | Self::Spent => StatusCode::TOO_MANY_REQUESTS,
            Self::FunctionFailed | Self::Other => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Tampered | Self::Untrusted | Self::RolledBack => StatusCode::BAD_GATEWAY,
            Self::Unavailable | Self::Frozen => StatusCode::SERVICE_UNAVAILABLE,
            Self::OutOfTime => StatusCode::GATEWAY_TIMEOUT,
            Self::DiskFull | Self::OverQuota => StatusCode::INSUFFICIENT_STORAGE,
        }
    }

    /// A problem with this cause.
    pub fn because(self, detail: impl std::fmt::Display) -> Problem {
        let status = self.status();
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        Problem { status: status.as_u16(), title, cause: self, detail: detail.to_string(), step: None, moved: None }
    }
}

/// An error as RFC 9457 lays it out. It goes to the caller, inside TLS, and nowhere else.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// That status in words.
    pub title: String,
    /// The cause, for programs.
    pub cause: Cause,
    /// The cause, for people.
    pub detail: String,
    /// The step of a workflow at which it arose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Label>,
    /// Where the app has gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<Box<Moved>>,
}

/// A cluster that another has handed an app to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moved {
    /// Its id.
    pub cluster: ClusterId,
    /// Its address.
    pub url: Origin,
}

impl Problem {
    /// The answer that carries this problem.
    pub fn into_response<B: From<Vec<u8>>>(self) -> http::Response<B> {
        use http::HeaderValue;
        use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};

        let mut response = http::Response::new(serde_json::to_vec(&self).unwrap_or_default().into());
        *response.status_mut() = self.cause.status();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.insert(header::PROBLEM, HeaderValue::from_static("1"));
        match self.cause {
            Cause::Unauthenticated => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Cloister, Bearer")),
            Cause::OverLimit | Cause::Unavailable => headers.insert(RETRY_AFTER, HeaderValue::from_static("1")),
            _ => None,
        };
        response
    }
}
