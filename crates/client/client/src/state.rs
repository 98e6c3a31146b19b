//! An owner's access to an app's buckets, and the JSON Lines in which they are exported.

use std::io::{BufRead, Read as _};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cloister_wire::state::{CHUNK, Found, Query, Section, check_row};
use cloister_wire::{Format, Label, limits};
use http::Method;
use serde::{Deserialize, Serialize};

use crate::{Connection, Error, Result, body};

/// JSON can take six bytes for one of a value's.
const LINE_BYTES: u64 = 7 * limits::VALUE;

impl Connection {
    /// Reads or writes the buckets of one of the user's apps.
    pub async fn query(&self, app: &Label, query: &Query) -> Result<Found> {
        let (route, body) = (format!("apps/{app}/state"), body::full(query.encode()));
        Found::decode(&self.ask(Method::POST, &route, body, limits::FRAME as u64).await?).map_err(Error::failed)
    }
}

/// One key and its value, or one chunk of an array. What is not UTF-8 is in base64.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line {
    bucket: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    /// For an array, whose name is then the key: the index of the chunk's first number.
    #[serde(skip_serializing_if = "Option::is_none")]
    array_start: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

impl Line {
    /// The line for a key of the engine's.
    pub fn of(key: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let (bucket, section, mut key) = Section::split(key)?;
        let mut line = Self { bucket: Some(bucket), ..Self::default() };
        if section == Section::Arrays {
            let (name, chunk) = key.split_last_chunk()?;
            (key, line.array_start) = (name, Some(u64::from(u32::from_be_bytes(*chunk)) * CHUNK as u64));
        }
        let forms = |bytes| match str::from_utf8(bytes) {
            Ok(text) => (Some(text.to_owned()), None),
            Err(_) => (None, Some(BASE64_STANDARD.encode(bytes))),
        };
        ((line.key, line.key_base64), (line.value, line.value_base64)) =
            (forms(key), value.map(forms).unwrap_or_default());
        Some(line)
    }

    fn into_row(self, bucket: Option<&Label>) -> Result<(Bytes, Bytes), String> {
        let either = |name, text: Option<String>, encoded: Option<String>| match (text, encoded) {
            (Some(text), None) => Ok(text.into_bytes()),
            (None, Some(text)) => BASE64_STANDARD.decode(text).map_err(|cause| format!("`{name}_base64`: {cause}")),
            _ => Err(format!("it needs either `{name}` or `{name}_base64`")),
        };
        let bucket = bucket.cloned().or(self.bucket).map_or_else(|| "default".parse(), Ok)?;
        let (key, value) = (either("key", self.key, self.key_base64)?, either("value", self.value, self.value_base64)?);
        let key = match self.array_start {
            None => Section::Values.key(&bucket, &key),
            Some(start) if start < limits::ARRAY && start.is_multiple_of(CHUNK as u64) => {
                Section::Arrays.key(&bucket, &[&key[..], &((start / CHUNK as u64) as u32).to_be_bytes()].concat())
            }
            Some(_) => return Err(format!("`array_start` must be a multiple of {CHUNK}, below {}", limits::ARRAY)),
        };
        check_row(&key, Some(&value)).map(|()| (key, value.into()))
    }
}

/// The rows of an export, as keys of the engine's and their values. An error names its line.
pub struct Reader<'a, R> {
    lines: R,
    bucket: Option<&'a Label>,
    number: u64,
}

impl<'a, R: BufRead> Reader<'a, R> {
    /// With a `bucket`, every row goes there.
    pub fn new(lines: R, bucket: Option<&'a Label>) -> Self {
        Self { lines, bucket, number: 0 }
    }

    fn read(&mut self) -> Result<Option<(Bytes, Bytes)>, String> {
        loop {
            let mut text = String::new();
            self.number += 1;
            match self.lines.by_ref().take(LINE_BYTES).read_line(&mut text).map_err(|cause| cause.to_string())? {
                0 => return Ok(None),
                length if length as u64 == LINE_BYTES => {
                    return Err(format!("it is over {}", limits::size(LINE_BYTES)));
                }
                _ => {}
            }
            let text = text.trim_start_matches('\u{feff}').trim();
            if !text.is_empty() {
                let unclear = |cause: serde_json::Error| cause.to_string().replace("line 1 ", "");
                return serde_json::from_str::<Line>(text).map_err(unclear)?.into_row(self.bucket).map(Some);
            }
        }
    }
}

impl<R: BufRead> Iterator for Reader<'_, R> {
    type Item = Result<(Bytes, Bytes), String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(|cause| format!("line {}: {cause}", self.number)).transpose()
    }
}
