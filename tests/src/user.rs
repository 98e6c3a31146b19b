//! Somebody with a key of their own, who uses the command line or the client library.

use std::io::{Seek, Write};
use std::process::Command;

use bytes::Bytes;
use cloister_client::{Client, Connection, Home, body};
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use tempfile::TempDir;

use crate::{App, PATIENCE, RUNTIME, program};

/// A user, and a folder for their files.
pub struct User(TempDir);

/// What a program did.
#[derive(Debug)]
pub struct Ran {
    /// Its exit code.
    pub code: Option<i32>,
    /// Its stdout.
    pub stdout: Vec<u8>,
    /// Its stderr.
    pub stderr: String,
}

impl Ran {
    /// Runs a command to its end, with `stdin` as its input.
    pub fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(stdin).and_then(|()| input.rewind()).unwrap();
        let output = command.stdin(input).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into();
        Self { code: output.status.code(), stdout: output.stdout, stderr }
    }

    /// Its stdout, if it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8_lossy(&self.stdout).into()
    }
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(|word| word.replace('\t', " ")).collect()
}

impl Default for User {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl User {
    /// A new user who has attested the `sim` cluster at `url`.
    pub fn of(url: &str) -> Self {
        let user = Self::default();
        user.ok(&["attest", url, "--allow-sim", "--ca-out", "ca.pem"]);
        user
    }

    /// A path in the folder in which their commands run.
    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// Writes a file there, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Their `$CLOISTER_HOME`.
    pub fn home(&self) -> Home {
        Home::at(self.path("home"))
    }

    /// Their public key.
    pub fn key(&self) -> String {
        self.ok(&["whoami"]).trim().into()
    }

    /// `cloister` with these arguments, as they would run it.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(program("cloister"));
        command.args(arguments).env("CLOISTER_HOME", self.path("home")).current_dir(self.0.path());
        command
    }

    /// Runs `cloister` with some input.
    pub fn pipe(&self, stdin: impl AsRef<[u8]>, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments), stdin.as_ref())
    }

    /// Runs `cloister`, which must succeed, and gives its stdout.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        self.pipe("", arguments).ok()
    }

    /// The same for a line of arguments, in which a tab stands for a space within one. It drops the last line end.
    #[track_caller]
    pub fn does(&self, line: &str) -> String {
        self.ok(&Vec::from_iter(words(line).iter().map(String::as_str))).trim_end().into()
    }

    /// Runs such a line, which must exit with `code`, and gives its stderr.
    #[track_caller]
    pub fn cannot(&self, code: i32, line: &str) -> String {
        self.fails(code, &Vec::from_iter(words(line).iter().map(String::as_str)))
    }

    /// Runs `cloister --json`, which must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Runs `cloister`, which must exit with `code`, and gives its stderr.
    #[track_caller]
    pub fn fails(&self, code: i32, arguments: &[&str]) -> String {
        let ran = self.pipe("", arguments);
        assert_eq!(ran.code, Some(code), "{arguments:?}: {}", ran.stderr);
        ran.stderr
    }

    /// Deploys an app, and gives its version.
    #[track_caller]
    pub fn deploy(&self, app: &App) -> String {
        self.json(&["deploy", app.dir()])["version"].as_str().unwrap().into()
    }

    /// Queues a call, and gives its id.
    #[track_caller]
    pub fn queue(&self, target: &str, data: &str) -> String {
        self.ok(&["call", target, "--async", "--data", data]).trim().into()
    }

    /// The queued calls of `app` that they may see.
    #[track_caller]
    pub fn calls(&self) -> Vec<serde_json::Value> {
        self.ok(&["calls", "app", "--json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// A value in a bucket of `app`, which is empty if there is none.
    pub fn value(&self, bucket: &str, key: &str) -> String {
        String::from_utf8(self.pipe("", &["kv", "get", "app", key, "--bucket", bucket]).stdout).unwrap()
    }

    /// Runs `curl` with the CA that they attested, and with no proof of their key.
    pub fn curl(&self, arguments: &[&str]) -> Ran {
        Ran::of(
            Command::new("curl").args(["-sS", "--noproxy", "*", "--cacert", &self.path("ca.pem")]).args(arguments),
            b"",
        )
    }

    /// Connects to their current cluster.
    pub fn connect(&self) -> Caller {
        Caller(RUNTIME.block_on(Client::new(self.home(), None).unwrap().connect()).unwrap())
    }
}

/// A user's connection.
#[derive(Clone)]
pub struct Caller(pub Connection);

/// What a request got.
#[derive(Debug)]
pub struct Answer {
    /// The status.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, unless it broke off.
    pub body: Option<Bytes>,
}

impl Answer {
    /// The body as text, if the status is the one given.
    #[track_caller]
    pub fn expect(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{self:?}");
        String::from_utf8_lossy(self.body.as_ref().unwrap()).into()
    }
}

impl Caller {
    /// Sends a request.
    pub async fn send(&self, request: http::request::Builder, body: body::Body) -> Answer {
        let exchange = async {
            let (head, body) = self.0.send(request.body(body).unwrap()).await.unwrap().into_parts();
            let body = body.collect().await.ok().map(|body| body.to_bytes());
            Answer { status: head.status.as_u16(), headers: head.headers, body }
        };
        tokio::time::timeout(PATIENCE, exchange).await.unwrap()
    }

    /// Starts a GET, and does not wait for it.
    pub fn start(&self, path: &str) -> tokio::task::JoinHandle<Answer> {
        let (caller, request) = (self.clone(), Request::get(path));
        RUNTIME.spawn(async move { caller.send(request, body::empty()).await })
    }

    /// A GET.
    pub fn get(&self, path: &str) -> Answer {
        RUNTIME.block_on(self.start(path)).unwrap()
    }

    /// Runs a script in an app of [`App::with_buckets`], and gives its answers.
    #[track_caller]
    pub fn script(&self, script: &str) -> String {
        self.post("/app/main/2", script.to_owned()).expect(200)
    }

    /// A POST.
    pub fn post(&self, path: &str, body: impl Into<Bytes>) -> Answer {
        RUNTIME.block_on(self.send(Request::post(path), body::full(body)))
    }
}
