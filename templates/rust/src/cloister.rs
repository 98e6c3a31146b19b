//! A function's state, secrets, outgoing calls and start-up.
#![allow(dead_code, unused_imports, unused_macros, reason = "few functions use all of it")]

use wasi::keyvalue::{atomics, store};
use wstd::http::request::Builder;
use wstd::http::{Body, Client, Error, Response};

wit_bindgen::generate!({
    path: "wit/state.wit",
    inline: "package cloister:app;
        world app { import wasi:config/store@0.2.0-rc.1; import wasi:keyvalue/atomics@0.2.0-draft; }",
    generate_all,
});

/// One of the buckets that the manifest lists in `buckets`.
pub struct Bucket(store::Bucket);

impl Bucket {
    pub fn open(name: &str) -> Result<Self, Error> {
        Ok(Self(store::open(name)?))
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.0.get(key)?)
    }

    pub fn set(&self, key: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
        Ok(self.0.set(key, value.as_ref())?)
    }

    pub fn delete(&self, key: &str) -> Result<(), Error> {
        Ok(self.0.delete(key)?)
    }

    /// Adds to a counter, which starts at 0, and gives the sum.
    pub fn increment(&self, key: &str, by: u64) -> Result<u64, Error> {
        Ok(atomics::increment(&self.0, key, by)?)
    }
}

/// A value from the manifest's `config`.
pub fn setting(name: &str) -> Option<String> {
    wasi::config::store::get(name).ok().flatten()
}

/// A secret that the manifest lists in `secrets`, and `cloister secret set` has set.
pub fn secret(name: &str) -> Result<String, Error> {
    setting(name).ok_or_else(|| Error::msg(format!("the secret `{name}` is not set, or not listed in `secrets`")))
}

/// Calls an origin that the manifest lists in `egress`.
pub async fn fetch(request: Builder, body: impl Into<Body>) -> Result<Response<Body>, Error> {
    Client::new().send(request.body(body.into())?).await
}

/// Names the function that runs once, at deploy, and optionally one that runs first in each instance after that.
/// Start-up code that draws random numbers needs the second, to seed its generators again.
macro_rules! start_up {
    ($start_up:path) => {
        wit_bindgen::generate!({ inline: "package cloister:start-up; world start-up { export start-up: func(); }" });
        struct StartUp;
        export!(StartUp);
        impl Guest for StartUp {
            fn start_up() {
                $start_up()
            }
        }
    };
    ($start_up:path, $resume:path) => {
        wit_bindgen::generate!({
            inline: "package cloister:start-up; world start-up { export start-up: func(); export resume: func(); }",
        });
        struct StartUp;
        export!(StartUp);
        impl Guest for StartUp {
            fn start_up() {
                $start_up()
            }
            fn resume() {
                $resume()
            }
        }
    };
}
pub(crate) use start_up;
