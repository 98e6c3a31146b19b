//! Every kind of function runs unchanged, for every kind of client.

use std::fs;
use std::process::Command;

use cloister_tests::{App, Ran, Up, User, assert_has, guest, noise};

#[test]
fn handlers_and_commands_of_every_wasi_version_run() {
    let up = Up::start(&[]);
    let kinds = [
        ("hello", "", "Hello, world!\n"),
        ("probe", "/echo", "abc"),
        ("service3", "/echo", "abc"),
        ("service3", "/a/b", "POST /a/b"),
        ("command-p1", "", "ABC"),
        ("command", "", "ABC"),
        ("command3", "", "ABC"),
    ];
    for (function, path, expected) in kinds {
        up.owner.ok(&["deploy", &guest(function), "--name", function]);
        assert_eq!(up.owner.ok(&["call", &format!("{function}/main{path}"), "--data", "abc"]), expected);
    }
    let bytes = noise(1, 300_000);
    assert_eq!(up.owner.pipe(&bytes, &["call", "probe/main/echo", "--data", "@-"]).stdout, bytes);
}

#[test]
fn a_function_sees_the_rest_of_the_path_and_its_status_is_the_callers() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    assert_has!(up.owner.ok(&["call", "app/main"]), "GET / ");
    assert_has!(up.owner.ok(&["call", "app/main?q=1", "-X", "PUT"]), "PUT /?q=1 ");
    assert_has!(up.owner.ok(&["call", "app/main/a b/", "--data", ""]), "POST /a%20b/ ");
    let teapot = up.owner.pipe("", &["call", "app/main/status?418"]);
    assert_eq!((teapot.code, &*teapot.stdout), (Some(1), &b"as asked"[..]));
    assert_has!(up.owner.fails(1, &["call", "app/mian"]), "it has: main");
    assert_has!(up.owner.fails(1, &["call", "nothing/main"]), "404");
    assert_has!(up.owner.fails(1, &["call", "app/main/trap-late"]), "incomplete");
    assert_has!(up.owner.fails(2, &["call", "app/main", "--data", "@missing"]), "missing");
}

#[test]
fn a_command_that_fails_gives_500_and_its_words_go_to_the_log() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "command", "args = ['fail']"));
    assert!(!up.owner.connect().get("/app/main").expect(500).contains("as asked"));
    assert_has!(up.owner.ok(&["logs", "app"]), "main stderr: failing as asked");
}

#[test]
fn curl_and_python_accept_the_attested_ca_and_nothing_else_does() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "hello", ""));
    let url = format!("{}/app/main", up.server.url);
    for version in ["1.1", "2"] {
        let answer = up.owner.curl(&[&format!("--http{version}"), "-w", "%{http_version}", &url]).ok();
        assert_eq!(answer, format!("Hello, world!\n{version}"));
    }
    // Python 3.13 and later check this strictly by default.
    let script = "import ssl, sys, urllib.request as u; c = ssl.create_default_context(cafile=sys.argv[2]);\
                  c.verify_flags |= ssl.VERIFY_X509_STRICT; print(u.urlopen(sys.argv[1], context=c).read())";
    let python = |user: &User| {
        Ran::of(Command::new("python3").args(["-c", script, &url, &user.path("ca.pem")]).env("no_proxy", "*"), b"")
    };
    assert_has!(python(&up.owner).ok(), "Hello");
    assert_has!(python(&Up::start(&[]).owner).stderr, "CERTIFICATE_VERIFY_FAILED");
}

#[test]
#[ignore = "needs a browser"]
fn a_browser_accepts_the_attested_ca() {
    if ["chromium", "certutil"].iter().any(|program| Command::new(program).arg("--version").output().is_err()) {
        return cloister_tests::skip("chromium or certutil is not installed");
    }
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "hello", ""));
    for url in [up.server.url.clone(), up.server.url.replace("127.0.0.1", "localhost")] {
        let user = User::of(&url);
        let page = || {
            let mut chromium = Command::new("chromium");
            chromium.args(["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking"]);
            Ran::of(chromium.args(["--dump-dom", &format!("{url}/app/main")]).env("HOME", user.path("")), b"").ok()
        };
        assert!(!page().contains("Hello, world!"));
        let store = user.path(".pki/nssdb");
        fs::create_dir_all(&store).unwrap();
        let add = ["-d", &format!("sql:{store}"), "-A", "-t", "C,,", "-n", "cloister", "-i", &user.path("ca.pem")];
        Ran::of(Command::new("certutil").args(add), b"").ok();
        assert_has!(page(), "Hello, world!");
    }
}
