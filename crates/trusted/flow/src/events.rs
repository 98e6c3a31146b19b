//! CloudEvents 1.0 over HTTP, in its binary, structured and batched modes. A function always gets the binary one.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cloister_wire::limits;
use cloister_wire::trigger::On;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use serde_json::value::RawValue;

/// What the HTTP binding escapes in a header, beyond all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
/// Attributes of one event.
const ATTRIBUTES: usize = 256;

/// One event.
pub struct Event {
    /// Its attributes, as `ce-` headers, and the type of its data.
    pub headers: HeaderMap,
    /// Its data.
    pub data: Bytes,
}

impl Event {
    /// The events of one request.
    pub fn read(headers: &HeaderMap, body: Bytes) -> Result<Vec<Self>, String> {
        let media = headers.get(CONTENT_TYPE).map(media_type).unwrap_or_default();
        let events = match media.strip_prefix("application/cloudevents") {
            Some("+json") => vec![Self::structured(&body)],
            Some("-batch+json") => {
                let batch: Vec<&RawValue> =
                    serde_json::from_slice(&body).map_err(|cause| format!("the batch: {cause}"))?;
                if batch.len() > limits::EVENTS {
                    return Err(format!("the batch is over the limit of {} events", limits::EVENTS));
                }
                batch.iter().map(|event| Self::structured(event.get().as_bytes())).collect()
            }
            Some(_) => return Err("of the formats for events, only JSON is read".into()),
            None => {
                let own = headers.iter().filter(|(name, _)| name.as_str().starts_with("ce-") || **name == CONTENT_TYPE);
                vec![Ok(Self { headers: own.map(|(name, value)| (name.clone(), value.clone())).collect(), data: body })]
            }
        };
        let numbered = |(at, event): (usize, Result<Self, _>)| {
            event.and_then(Self::checked).map_err(|it| format!("event {at}: {it}"))
        };
        (1..).zip(events).map(numbered).collect()
    }

    fn structured(json: &[u8]) -> Result<Self, String> {
        let mut members: BTreeMap<String, &RawValue> =
            serde_json::from_slice(json).map_err(|cause| cause.to_string())?;
        members.retain(|_, value| value.get() != "null");
        let text = |value: &RawValue| serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
        let [data, encoded, kind] = ["data", "data_base64", "datacontenttype"].map(|name| members.remove(name));
        let kind = kind.map(text).or(data.map(|_| "application/json".into()));
        let kind = kind.map(HeaderValue::try_from).transpose().map_err(|_| "`datacontenttype` is no media type")?;
        let is_json = kind.as_ref().map(media_type).is_some_and(|it| it.ends_with("/json") || it.ends_with("+json"));
        let data = match (data, encoded) {
            (Some(_), Some(_)) => return Err("it has both `data` and `data_base64`".into()),
            (Some(data), None) => if is_json { data.get().to_owned() } else { text(data) }.into(),
            (None, encoded) => BASE64_STANDARD
                .decode(encoded.map(text).unwrap_or_default())
                .map_err(|_| "`data_base64` is no base64")?,
        };
        if members.len() > ATTRIBUTES {
            return Err(format!("it has over {ATTRIBUTES} attributes"));
        }
        let mut headers = HeaderMap::from_iter(kind.map(|kind| (CONTENT_TYPE, kind)));
        for (name, value) in members {
            let value = HeaderValue::try_from(utf8_percent_encode(&text(value), ESCAPED).to_string());
            let header = HeaderName::try_from(format!("ce-{name}")).ok().zip(value.ok());
            headers.extend([header.ok_or_else(|| format!("{name:.64?} cannot name an attribute"))?]);
        }
        Ok(Self { headers, data: data.into() })
    }

    fn checked(self) -> Result<Self, String> {
        match ["specversion", "id", "source", "type"].into_iter().find(|name| self.attribute(name).is_empty()) {
            Some(missing) => Err(format!("it has no `{missing}`")),
            None if self.attribute("specversion") != "1.0" => Err("its `specversion` is not 1.0".into()),
            None => Ok(self),
        }
    }

    /// One of its attributes, which is empty if it has none.
    pub fn attribute(&self, name: &str) -> String {
        let value = self.headers.get(format!("ce-{name}")).map(HeaderValue::as_bytes);
        percent_decode(value.unwrap_or_default()).decode_utf8_lossy().into()
    }

    /// Whether it sets off a trigger.
    pub fn matches(&self, on: &On) -> bool {
        let fits = |pattern: &str, name| {
            let value = self.attribute(name);
            pattern.strip_suffix('*').map_or(value == pattern, |start| value.starts_with(start))
        };
        matches!(on, On::Event { kind, source } if fits(kind, "type") && fits(source, "source"))
    }
}

fn media_type(value: &HeaderValue) -> String {
    value.to_str().unwrap_or_default().split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
