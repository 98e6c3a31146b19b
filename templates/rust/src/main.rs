mod cloister;

use wstd::http::{Body, Error, Request, Response};

/// Answers one request, in a sandbox that no other request has used.
#[wstd::http_server]
async fn main(mut request: Request<Body>) -> Result<Response<Body>, Error> {
    // What a function prints goes to its log, which only the app's owner can read.
    println!("{} {}", request.method(), request.uri().path());

    // let visits = cloister::Bucket::open("default")?.increment("visits", 1)?;
    // let key = cloister::secret("api_key")?;
    // let answer = cloister::fetch(Request::get("https://api.example.com/").header("authorization", key), "").await?;
    let name = match request.body_mut().str_contents().await?.trim() {
        "" => "world",
        name => name,
    };
    let response = Response::builder().header("content-type", "text/plain; charset=utf-8");
    Ok(response.body(format!("Hello, {name}!\n").into())?)
}

// With `cloister::start_up!(load);`, the node runs `fn load()` once, with the function's files, and each call
// begins after it.
