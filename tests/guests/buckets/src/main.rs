//! Runs the script in the request's body on the bucket in the query, and answers with a line for each step.
//!
//! The path picks the interface: `/1` and `/2` are the drafts of `wasi:keyvalue`. Steps that only
//! `cloister:state` has go there. A word `*N` stands for N bytes.

use std::time::Duration;

use cloister::state::store as native;
use futures_lite::stream::{StreamExt, iter};
use wstd::http::body::Bytes;
use wstd::http::{Body, Client, Error, Request, Response};

wit_bindgen::generate!({ path: ["../../../wit", "drafts.wit"], world: "test:buckets/all", generate_all });

mod lease {
    wit_bindgen::generate!({ path: "../../../wit/lease", world: "imports" });
    pub use cloister::lease::leases::{Lease, acquire};
}

fn bytes(word: &str) -> Vec<u8> {
    word.strip_prefix('*').map_or(word.into(), |length| vec![b'x'; length.parse().unwrap()])
}

fn show(value: Option<Vec<u8>>) -> String {
    match value {
        Some(value) if value.len() > 100 => format!("*{}", value.len()),
        value => value.map_or("-".into(), |value| String::from_utf8_lossy(&value).into()),
    }
}

macro_rules! draft {
    ($name:ident, $package:ident) => {
        fn $name(name: &str, words: &[&str]) -> Result<String, Error> {
            use wasi::$package::{atomics, batch, store};
            let bucket = store::open(name)?;
            let keys = || words[1..].iter().map(|key| key.to_string()).collect::<Vec<_>>();
            Ok(match *words {
                ["get", key] => show(bucket.get(key)?),
                ["exists", key] => bucket.exists(key)?.to_string(),
                ["set", key, value] => {
                    bucket.set(&String::from_utf8(bytes(key))?, &bytes(value)).map(|()| "ok")?.into()
                }
                ["delete", key] => bucket.delete(key).map(|()| "ok")?.into(),
                ["add", key, delta] => atomics::increment(&bucket, key, delta.parse()?)?.to_string(),
                ["get-many", ..] => {
                    let values = batch::get_many(&bucket, &keys())?.into_iter().map(|pair| show(pair.map(|it| it.1)));
                    values.collect::<Vec<_>>().join(" ")
                }
                ["set-many", ref pairs @ ..] => {
                    let pairs: Vec<_> = pairs.chunks(2).map(|pair| (pair[0].into(), bytes(pair[1]))).collect();
                    batch::set_many(&bucket, &pairs).map(|()| "ok")?.into()
                }
                ["delete-many", ..] => batch::delete_many(&bucket, &keys()).map(|()| "ok")?.into(),
                // With "anew", each page is asked of a new handle, as another call would.
                ["list", ref how @ ..] => {
                    let (mut page, mut keys) = (bucket.list_keys(None)?, Vec::new());
                    keys.append(&mut page.keys);
                    while let Some(cursor) = page.cursor {
                        let other = store::open(name)?;
                        page = (if how == ["anew"] { &other } else { &bucket }).list_keys(Some(cursor).as_cursor())?;
                        keys.append(&mut page.keys);
                    }
                    keys.join(" ")
                }
                _ => panic!("no such step"),
            })
        }
    };
}

/// The drafts' cursors, as their functions take them.
trait Cursor<'a, T> {
    fn as_cursor(&'a self) -> Option<T>;
}

impl Cursor<'_, u64> for Option<u64> {
    fn as_cursor(&self) -> Option<u64> {
        *self
    }
}

impl<'a> Cursor<'a, &'a str> for Option<String> {
    fn as_cursor(&'a self) -> Option<&'a str> {
        self.as_deref()
    }
}

draft!(first, keyvalue0_2_0_draft);
draft!(second, keyvalue0_2_0_draft2);

#[derive(Default)]
struct Script {
    transaction: Option<native::Transaction>,
    locks: Vec<native::Lock>,
    leases: Vec<lease::Lease>,
}

impl Script {
    async fn step(&mut self, path: &str, name: &str, line: &str) -> Result<String, Error> {
        use wasi::keyvalue0_2_0_draft2::{atomics, store};
        let (words, open): (Vec<_>, _) = (line.split(' ').collect(), || native::open(name));
        let page = |page: native::Page| {
            let entries = page.entries.into_iter().map(|it| format!("{}={}", show(Some(it.key)), show(Some(it.value))));
            format!("{} next {}", entries.collect::<Vec<_>>().join(" "), show(page.next))
        };
        let numbers = |words: &[&str]| words.iter().map(|word| word.parse().unwrap()).collect::<Vec<f64>>();
        match (&words[..], &self.transaction) {
            (["get", key], Some(it)) => return Ok(show(it.get(key.as_bytes())?)),
            (["set", key, value], Some(it)) => it.set(key.as_bytes(), &bytes(value))?,
            (["delete", key], Some(it)) => it.delete(key.as_bytes())?,
            (["scan", prefix, start, limit], it) => {
                let (prefix, start, limit) = (prefix.as_bytes(), start.as_bytes(), limit.parse()?);
                let found =
                    it.as_ref().map_or_else(|| open()?.scan(prefix, start, limit), |it| it.scan(prefix, start, limit));
                return Ok(page(found?));
            }
            (["begin"], _) => self.transaction = Some(open()?.begin()),
            (["commit"], _) => return Ok(native::commit(self.transaction.take().unwrap())?.to_string()),
            (["outside", key, value], _) => open()?.set(key.as_bytes(), value.as_bytes())?,
            (["sync"], _) => native::sync()?,
            (["lock", lock, wait], _) => {
                return Ok(open()?.lock(lock, wait.parse()?)?.map(|lock| self.locks.push(lock)).is_some().to_string());
            }
            (["unlock"], _) => native::unlock(self.locks.pop().unwrap())?,
            (["lease", copies, term, wait], _) => {
                let lease = lease::acquire(name, "lease", copies.parse()?, term.parse()?, wait.parse()?)?;
                return Ok(lease.map(|lease| self.leases.push(lease)).is_some().to_string());
            }
            (["held"], _) => return Ok(self.leases[0].held().to_string()),
            (["renew"], _) => self.leases[0].renew()?,
            (["fence"], _) => return Ok(self.leases[0].fence()?.to_string()),
            (["sleep", ms], _) => std::thread::sleep(Duration::from_millis(ms.parse()?)),
            (["setting", key], _) => return Ok(std::env::var(key)?),
            // These two go by the eventual bucket, which needs no leader and no gate.
            (["signal", key], _) => native::open("loose")?.set(key.as_bytes(), b"1")?,
            (["await", key], _) => {
                while native::open("loose")?.get(key.as_bytes())?.is_none() {
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            (["slow-add", key], _) => {
                let old = open()?.get(key.as_bytes())?.map_or(0, |old| show(Some(old)).parse::<u32>().unwrap());
                std::thread::sleep(Duration::from_millis(2));
                open()?.set(key.as_bytes(), (old + 1).to_string().as_bytes())?;
            }
            (["read", start, count], _) => {
                return Ok(format!("{:?}", open()?.array("a")?.read(start.parse()?, count.parse()?)?));
            }
            (["write", start, rest @ ..], _) => open()?.array("a")?.write(start.parse()?, &numbers(rest))?,
            (["raise", start, rest @ ..], _) => open()?.array("a")?.add(start.parse()?, &numbers(rest))?,
            (["swap", key, value, meanwhile @ ..], _) => {
                let bucket = store::open(name)?;
                let swap = atomics::Cas::new(&bucket, key)?;
                meanwhile.iter().try_for_each(|value| bucket.set(key, value.as_bytes()))?;
                if let Err(atomics::CasError::CasFailed(again)) = atomics::swap(swap, value.as_bytes()) {
                    return Ok(format!("failed {}", show(again.current()?)));
                }
            }
            (["print", text], _) => println!("{text}"),
            (["fetch", url], _) => drop(Client::new().send(Request::get(*url).body(Body::empty())?).await?),
            _ if path == "/1" => return first(name, &words),
            _ => return second(name, &words),
        }
        Ok("ok".into())
    }
}

#[wstd::http_server]
async fn main(request: Request<Body>) -> Result<Response<Body>, Error> {
    let (head, mut body) = request.into_parts();
    let (name, mut script) = (head.uri.query().unwrap_or_default(), Script::default());
    let lines: Vec<_> = body.str_contents().await?.split(['\n', ';']).map(|line| line.trim().to_owned()).collect();
    if head.uri.path() == "/streamed" {
        let step = |line: String| Bytes::from(second("", &line.split(' ').collect::<Vec<_>>()).unwrap());
        return Ok(Response::new(Body::from_stream(iter(lines).map(step))));
    }
    let mut answers = Vec::new();
    for line in lines {
        answers.push(script.step(head.uri.path(), name, &line).await.unwrap_or_else(|error| format!("{error}")));
    }
    Ok(Response::new(answers.join("; ").into()))
}
