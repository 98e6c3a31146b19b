//! Counts the likeliest label of each photo, and adds that count to the JSON that it is given.

use cloister::state::store;
use serde_json::Value;
use wstd::http::{Body, Error, Request, Response};

wit_bindgen::generate!({ path: "../../wit", world: "imports" });

#[wstd::http_server]
async fn main(mut request: Request<Body>) -> Result<Response<Body>, Error> {
    let mut photo: Value = serde_json::from_slice(request.body_mut().contents().await?)?;
    let (bucket, key) = (store::open("default")?, format!("seen/{}", photo["labels"][0]["class"]));
    loop {
        let transaction = bucket.begin();
        let seen =
            1 + transaction.get(key.as_bytes())?.map_or(Ok(0), |digits| serde_json::from_slice::<u64>(&digits))?;
        transaction.set(key.as_bytes(), seen.to_string().as_bytes())?;
        if store::commit(transaction)? {
            photo["seen"] = seen.into();
            return Ok(Response::builder()
                .header("content-type", "application/json")
                .body(photo.to_string().into())?);
        }
    }
}
