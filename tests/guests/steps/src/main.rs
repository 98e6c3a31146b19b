//! Answers with its request's body, after doing what the query says: words between commas, each with any `=ARGUMENT`.
//!
//! `add` writes to the strong bucket `default`. `note` and `await` use the eventual bucket `loose`, which shows
//! each attempt at once.

use std::time::Duration;

use wasi::keyvalue0_2_0_draft2::{atomics, store};
use wstd::http::{Body, Client, Error, Request, Response};

wit_bindgen::generate!({ path: ["../../../wit", "../buckets/drafts.wit"], world: "test:buckets/all", generate_all });

#[wstd::http_server]
async fn main(request: Request<Body>) -> Result<Response<Body>, Error> {
    let (head, mut body) = request.into_parts();
    let (name, script) = (std::env::args().next().unwrap(), head.uri.query().unwrap_or_default());
    if script == "deaf" {
        return Ok(Response::new(name.into()));
    }
    let (mut body, mut answer, mut noted) = (body.contents().await?.to_vec(), Response::builder(), 0);
    for word in script.split(',').filter(|word| !word.is_empty()) {
        let (word, argument) = word.split_once('=').unwrap_or((word, ""));
        match word {
            "tag" => body.extend(format!(" {name}").bytes()),
            "say" => body = argument.into(),
            "pad" => body.extend(vec![b'x'; argument.parse()?]),
            "length" => body = body.len().to_string().into(),
            "square" => body = str::from_utf8(&body)?.parse::<u64>().unwrap().pow(2).to_string().into(),
            "random" => body.extend(format!(" {:?}", std::time::SystemTime::now()).bytes()),
            "describe" => body.extend(format!(" {} {} {:?}", head.method, head.uri.path(), head.headers).bytes()),
            "choose" => answer = answer.header("workflow-branch", argument),
            "type" => answer = answer.header("content-type", argument),
            "status" => answer = answer.status(argument),
            "trap" => assert!(noted > argument.parse().unwrap_or(i64::MAX)),
            "sleep" => std::thread::sleep(Duration::from_millis(argument.parse()?)),
            "add" => body.extend(format!(" {}", atomics::increment(&store::open("")?, argument, 1)?).bytes()),
            "list" => body = store::open("")?.list_keys(None)?.keys.join(" ").into(),
            "note" => noted = atomics::increment(&store::open("loose")?, argument, 1)?,
            "key" => store::open("loose")?.set(&format!("key{noted}"), head.headers["idempotency-key"].as_bytes())?,
            "await" => {
                while !store::open("loose")?.exists(argument)? {
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
            // `NAME:SCRIPT`, with `;` for commas, and `+` between calls that run at once. With no script, this one.
            "call" => {
                let start = |call: &str| {
                    let (function, script) = call.split_once(':').unwrap_or((call, script));
                    let url = format!("https://{function}.cloister.internal/?{}", script.replace(';', ","));
                    wstd::runtime::spawn(call_at(url, body.clone()))
                };
                let (calls, mut answers) = (argument.split('+').map(start).collect::<Vec<_>>(), Vec::new());
                for call in calls {
                    answers.push(call.await.unwrap_or_else(|cause| format!("{cause:?}")));
                }
                body = answers.join("|").into();
            }
            _ => panic!("no such word"),
        }
    }
    Ok(answer.body(body.into())?)
}

async fn call_at(url: String, body: Vec<u8>) -> Result<String, Error> {
    let mut answer = Client::new().send(Request::post(url).body(Body::from(body))?).await?;
    Ok(answer.body_mut().str_contents().await?.into())
}
