//! The commands that need no saved cluster, and `logs`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use cloister_tests::{App, Ran, Up, User, assert_has, guest, noise};

#[test]
fn a_build_that_fails_or_makes_nothing_says_so() {
    let user = User::default();
    let app = |build| App::with_manifest(&format!("name = 'app'\n[function.f]\nsource = 'f.wasm'\nbuild = '{build}'"));
    assert_has!(user.fails(1, &["build", app("exit 7").dir()]), "the build of `f` failed");
    assert_has!(user.fails(2, &["build", app("true").dir()]), "did not make this file");
    assert_eq!(user.json(&["build", app("echo noise; touch f.wasm").dir()])["name"], "app");
    assert_has!(user.fails(2, &["build"]), "cloister.toml");

    std::fs::create_dir(user.path("bin"))
        .and_then(|()| std::os::unix::fs::symlink("/bin/sh", user.path("bin/sh")))
        .unwrap();
    for (language, advice) in [("rust", "Rust"), ("python", "Python"), ("js", "Node.js"), ("go", "Go"), ("c", "Python")]
    {
        user.ok(&["new", language, "--lang", language]);
        let ran = Ran::of(
            user.command(&["build", language]).env("PATH", user.path("bin")).env("XDG_CACHE_HOME", user.path("bin")),
            b"",
        );
        assert_has!(ran.stderr, format!("help: install {advice}"));
    }
}

#[test]
fn run_gives_a_command_its_arguments_stdio_and_exit_code() {
    let user = User::default();
    for command in [guest("command"), guest("command-p1")] {
        let run = |stdin: &[u8], arguments: &[&str]| user.pipe(stdin, &[&["run", &command], arguments].concat());
        assert_eq!(run(b"", &["--env", "A=b=c", "--", "--x", "é "]).ok(), "[\"--x\", \"é \"] [(\"A\", \"b=c\")]\n");
        let bytes = noise(1, 1 << 20);
        assert!(run(&bytes, &["--", "cat"]).stdout == bytes);
        let Ran { code, stdout, stderr } = run(b"", &["--", "fail"]);
        assert_eq!((code, &*stdout, &*stderr), (Some(1), &b""[..], "failing as asked\n"));
        assert_eq!(run(b"", &["--", "trap"]).code, Some(134));

        let folder = App::with_manifest("").with_file("data/given.txt", "given");
        let listing = run(b"", &["--dir", &format!("{}/data::/data", folder.dir()), "--", "files", "/data"]).ok();
        assert_eq!(listing, "given and more [\"made\"] false\n");
        assert_eq!(fs::read_to_string(format!("{}/data/given.txt", folder.dir())).unwrap(), "given");
    }
    assert_eq!(user.pipe("abc", &["run", &guest("command3")]).ok(), "ABC");
    assert_has!(user.fails(2, &["run", &guest("hello")]), "not a command");
}

#[test]
fn run_passes_on_any_exit_code() {
    let user = User::default();
    let module = r#"(module (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1) (func (export "_start") (call $exit (i32.const 33))))"#;
    user.write("exit.wasm", wat::parse_str(module).unwrap());
    assert_eq!(user.fails(33, &["run", "exit.wasm"]), "");
}

#[test]
fn logs_follow_new_lines_and_show_them_as_text() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    up.owner.ok(&["call", "app/main/log", "--data", "\x1b[2Jbefore"]);
    assert_has!(up.owner.ok(&["logs", "app"]), "main stdout: \\u{1b}[2Jbefore");

    let mut follower = up.owner.command(&["logs", "app", "--follow", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut texts = lines.map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap()["text"].take());
    assert_eq!(texts.next().unwrap(), "\x1b[2Jbefore");
    up.owner.ok(&["call", "app/main/log", "--data", "after"]);
    assert_eq!(texts.nth(2).unwrap(), "after");
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn clusters_are_picked_by_name_and_bad_secrets_are_refused() {
    let (first, second) = (Up::start(&[]), Up::start(&[]));
    let user = User::default();
    user.ok(&["attest", &first.server.url, "--allow-sim", "--cluster", "first"]);
    user.pipe("early", &["secret", "set", "app", "key"]).ok();
    user.deploy(&App::new("app", "probe", "secrets = ['key']"));
    user.ok(&["attest", &second.server.url, "--allow-sim"]);
    assert_eq!(user.ok(&["apps"]), "");
    assert_eq!(user.ok(&["call", "--cluster", "first", "app/main/setting?key"]), r#"Some("early")"#);
    assert_has!(user.fails(2, &["apps", "--cluster", "frist"]), "first");

    for (value, cause) in [(vec![], "empty"), (vec![0xff], "UTF-8"), (vec![b'x'; 1 << 20], "64 KiB")] {
        let ran = user.pipe(value, &["secret", "set", "app", "key"]);
        assert!(ran.code == Some(2) && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn each_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has!(User::default().ok(&["completions", shell]), "allow-sim");
    }
}
