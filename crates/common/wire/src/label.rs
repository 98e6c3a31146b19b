//! The names that owners choose, and the ids that prove what a name means.

use std::borrow::Borrow;
use std::sync::Arc;

use cloister_crypto::{Digest, PublicKey, fixed_bytes};
use serde::{Deserialize, Serialize};

use crate::limits;

/// The name of an app, a function or a bucket. It needs no escaping in a URL or a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Label(Arc<str>);

impl Label {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::str::FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if text.len() <= limits::NAME && text.starts_with(plain) && text.chars().all(|c| plain(c) || "-_".contains(c)) {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "{text:?} is not a valid name: use up to {} lower-case letters, digits, `-` and `_`, \
             and start with a letter or digit",
            limits::NAME
        ))
    }
}

impl TryFrom<String> for Label {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Borrow<str> for Label {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

fixed_bytes!(
    /// The hash of an app's name and its owner's first key.
    AppId,
    32
);

impl AppId {
    /// The id of `owner`'s app `name`, on any cluster.
    pub fn new(owner: &PublicKey, name: &Label) -> Self {
        Self(Digest::labelled("cloister app", &[&owner.0, name.0.as_bytes()]).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_need_escaping_are_refused() {
        assert!("photos-2_b".parse::<Label>().is_ok());
        for bad in ["", "Photos", "a/b", "..", ".cloister", "-a", "a b", "é", &"a".repeat(64)] {
            assert!(bad.parse::<Label>().is_err(), "{bad}");
        }
    }
}
