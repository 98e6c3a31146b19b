//! A handler that does what its path says, with the query as the argument, and reports what it saw.

use std::hint::black_box;
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_lite::stream::{StreamExt, iter};
use wasi::logging::logging::{Level, log};
use wstd::http::body::Bytes;
use wstd::http::{Body, Client, Error, Request, Response};

wit_bindgen::generate!({
    inline: "
        package cloister:probe;
        world probe { import wasi:config/store@0.2.0-rc.1; import wasi:logging/logging@0.1.0-draft; }
        package wasi:config@0.2.0-rc.1 {
            interface store {
                variant error { upstream(string), io(string) }
                get: func(key: string) -> result<option<string>, error>;
                get-all: func() -> result<list<tuple<string, string>>, error>;
            }
        }
        package wasi:logging@0.1.0-draft {
            interface logging {
                enum level { trace, debug, info, warn, error, critical }
                log: func(level: level, context: string, message: string);
            }
        }",
    generate_all,
});

const MIB: usize = 1 << 20;
const PAGE: usize = 1 << 16;
static CALLS: AtomicU32 = AtomicU32::new(0);

#[wstd::http_server]
async fn main(request: Request<Body>) -> Result<Response<Body>, Error> {
    let (head, mut body) = request.into_parts();
    let argument = head.uri.query().unwrap_or_default();
    let text = match head.uri.path() {
        "/echo" => return Ok(Response::new(body)),
        "/status" => return Ok(Response::builder().status(argument).body("as asked".into())?),
        "/header" => return Ok(Response::builder().header(argument, "forged").body("as asked".into())?),
        "/produce" => return Ok(stream(argument.parse()?, || Bytes::from(vec![b'x'; MIB]))),
        "/trap-late" => {
            let mut chunks = 0..1;
            return Ok(stream(2, move || chunks.next().map(|_| Bytes::from(vec![b'x'; MIB])).unwrap()));
        }
        "/count" => (CALLS.fetch_add(1, Ordering::Relaxed) + 1).to_string(),
        "/leave" => leave(argument.parse()?)?,
        "/scavenge" => scavenge(argument.parse()?),
        "/random" => wasip2::random::random::get_random_u64().to_string(),
        "/spin" => loop {
            black_box(());
        },
        "/sleep" => {
            std::thread::sleep(std::time::Duration::from_millis(argument.parse()?));
            format!("slept {:?}", wasi::config::store::get("edition")?)
        }
        "/trap" => panic!("{}", body.str_contents().await?),
        "/recurse" => recurse(0).to_string(),
        "/allocate" => black_box(vec![1u8; argument.parse::<usize>()? * MIB]).len().to_string(),
        "/hoard" => hoard(argument.parse()?),
        "/config" => format!("{:?}", wasi::config::store::get_all()?),
        "/setting" => format!("{:?}", wasi::config::store::get(argument)?),
        "/env" => format!("{:?} {:?}", std::env::args().collect::<Vec<_>>(), std::env::vars().collect::<Vec<_>>()),
        "/log" => {
            let text = body.str_contents().await?;
            println!("{text}");
            eprintln!("{text}");
            log(Level::Warn, "probe", text);
            text.into()
        }
        "/read" => format!("{:?}", std::fs::read_to_string(argument).map_err(|cause| cause.kind())),
        "/write" => format!("{:?}", std::fs::write(argument, body.contents().await?).map_err(|cause| cause.kind())),
        "/fill" => fill()?,
        "/socket" => format!("{:?}", std::net::TcpStream::connect(argument).map(drop).map_err(|cause| cause.kind())),
        "/fetch" => {
            let outgoing = Request::post(argument).body(Body::from(body.contents().await?.to_vec()))?;
            match Client::new().send(outgoing).await {
                Ok(mut answer) => format!("{} {}", answer.status().as_u16(), answer.body_mut().str_contents().await?),
                Err(cause) => format!("failed: {cause:?}"),
            }
        }
        _ => format!("{} {} {:?}", head.method, head.uri.path_and_query().unwrap(), head.headers),
    };
    Ok(Response::new(text.into()))
}

fn stream(chunks: usize, mut chunk: impl FnMut() -> Bytes + Send + 'static) -> Response<Body> {
    Response::new(Body::from_stream(iter(0..chunks).map(move |_| chunk())))
}

/// Memory that the allocator knows nothing of, exactly as the sandbox hands it over.
fn new_pages(mebibytes: usize) -> &'static mut [u8] {
    let first = core::arch::wasm32::memory_grow::<0>(mebibytes * MIB / PAGE);
    assert_ne!(first, usize::MAX);
    // SAFETY: the pages were just added, and nothing else points into them.
    unsafe { std::slice::from_raw_parts_mut((first * PAGE) as *mut u8, mebibytes * MIB) }
}

fn leave(mebibytes: usize) -> Result<String, Error> {
    let pages = new_pages(mebibytes);
    pages.fill(0xa5);
    std::fs::write("/tmp/left", "behind")?;
    Ok(traces(pages))
}

fn scavenge(mebibytes: usize) -> String {
    traces(new_pages(mebibytes))
}

fn traces(pages: &[u8]) -> String {
    let dirty = black_box(pages).iter().filter(|byte| **byte != 0).count();
    format!("{dirty} bytes, {} files", std::fs::read_dir("/tmp").unwrap().count())
}

fn recurse(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { recurse(depth + 1).rotate_left(1) ^ depth }
}

/// Writes scratch data until that fails, and tells how many MiB fitted.
fn fill() -> Result<String, Error> {
    let (mut file, chunk) = (std::fs::File::create("/tmp/full")?, vec![1; MIB]);
    Ok((0..).take_while(|_| file.write_all(&chunk).is_ok()).count().to_string())
}

/// Tries to keep data in the node's own memory, behind so many handles.
fn hoard(handles: usize) -> String {
    use wasip2::http::types::{Fields, Method, OutgoingRequest};
    let long = "x".repeat(60_000);
    let request = |_| OutgoingRequest::new(Fields::from_list(&[("a".into(), long.clone().into())]).unwrap());
    let requests: Vec<_> = (0..handles).map(request).collect();
    std::thread::sleep(std::time::Duration::from_millis(50));
    format!("{:?} {:?}", requests[0].set_method(&Method::Other(long.clone())), requests[0].set_authority(Some(&long)))
}
