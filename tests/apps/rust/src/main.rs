//! Uses all of the helper. The functions in the other languages give the same answers.

mod cloister;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wstd::http::{Body, Error, Request, Response};

static CALLS: AtomicU64 = AtomicU64::new(1);

#[wstd::http_server]
async fn main(mut request: Request<Body>) -> Result<Response<Body>, Error> {
    let (calls, body) = (CALLS.fetch_add(1, Relaxed), request.body_mut().contents().await?.to_vec());
    let text = match request.uri().path() {
        "/state" => {
            let bucket = cloister::Bucket::open("default")?;
            let before = String::from_utf8(bucket.get("note")?.unwrap_or("none".into()))?;
            if body.is_empty() { bucket.delete("note") } else { bucket.set("note", body) }?;
            format!("{} {before}", bucket.increment("visits", 1)?)
        }
        "/secret" => cloister::secret("key")?,
        "/fetch" => {
            let answer = cloister::fetch(Request::post(&body[..]).header("x-note", "sent"), "ping").await?;
            let response = Response::builder().status(answer.status().as_u16() + 1);
            return Ok(response.header("x-note", &request.headers()["x-note"]).body(answer.into_body())?);
        }
        "/random" => RandomState::new().hash_one(0).to_string(),
        "/calls" => calls.to_string(),
        _ => return Ok(Response::new(body.into())),
    };
    Ok(Response::new(text.into()))
}
