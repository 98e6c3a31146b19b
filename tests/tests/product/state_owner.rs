//! `cloister kv`, and the data that every later release has to open.

use std::fs;

use cloister_tests::{App, Server, Up, User, assert_has, files_in, noise, repository};
use tempfile::TempDir;

fn with_app() -> Up {
    let up = Up::start(&[]);
    up.owner.deploy(&App::with_buckets(""));
    up
}

#[test]
fn an_export_round_trips_binary_keys_values_and_arrays() {
    let (up, other, binary) = (with_app(), with_app(), noise(1, 4 << 20));
    up.owner.pipe(&binary, &["kv", "set", "app", "large", "--bucket", "loose"]).ok();
    up.owner.ok(&["kv", "set", "app", "naïve\n", "-1"]);
    up.owner.pipe(r#"{"key_base64":"AP8=","value":""}"#, &["kv", "import", "app"]).ok();
    up.owner.ok(&["call", "app/main", "-d", "write 511 1.5 2.5"]);
    assert_eq!(up.owner.ok(&["kv", "list", "app", "na"]), "naïve\\n\n");

    let export = up.owner.ok(&["kv", "export", "app"]);
    assert!(export.starts_with("{\"bucket\":\"default\",\"key_base64\":\"AP8=\",\"value\":\"\"}\n"));
    assert_eq!(up.owner.ok(&["kv", "export", "app", "--bucket", "default"]).lines().count(), 4);
    let saved = other.owner.write("saved.jsonl", format!("\u{feff}{}\r\n", export.replace('\n', "\r\n")));
    assert_eq!(other.owner.json(&["kv", "import", "app", &saved])["imported"], 5);
    assert!(other.owner.ok(&["kv", "export", "app"]) == export);
    assert!(other.owner.pipe("", &["kv", "get", "app", "large", "--bucket", "loose"]).stdout == binary);
    assert_eq!(other.owner.ok(&["call", "app/main", "-d", "read 511 2; list"]), "[1.5, 2.5]; naïve\n");

    other.owner.ok(&["kv", "delete", "app", "naïve\n"]);
    assert_has!(other.owner.fails(1, &["kv", "get", "app", "naïve\n"]), "has no key");
    assert_has!(User::of(&up.server.url).fails(1, &["kv", "export", "app"]), "403");
}

#[test]
fn a_bad_line_is_reported_by_number_and_nothing_is_imported() {
    let up = with_app();
    let good = format!("{{\"key\":\"k\",\"value\":\"{}\"}}\n", "v".repeat(400_000)).repeat(3);
    let long = format!(r#"{{"key":"{}","value":""}}"#, "k".repeat(4097));
    let cases: [(&[u8], _); 8] = [
        (b"{\"key\":", "EOF"),
        (b"{\"key\":\"\xff\"}", "UTF-8"),
        (br#"{"key":"k"}"#, "either `value` or `value_base64`"),
        (br#"{"key":"k","vaule":""}"#, "unknown field `vaule`"),
        (br#"{"key":"k","value_base64":"!"}"#, "`value_base64`"),
        (br#"{"bucket":"A/B","key":"k","value":""}"#, "not a valid name"),
        (br#"{"key":"k","array_start":0,"value":""}"#, "4096 bytes"),
        (long.as_bytes(), "the limit is 4 KiB"),
    ];
    for (line, cause) in cases {
        let ran = up.owner.pipe([good.as_bytes(), line].concat(), &["kv", "import", "app"]);
        assert!(ran.code == Some(2) && ran.stderr.contains("line 4: ") && ran.stderr.contains(cause), "{ran:?}");
    }
    assert_eq!(up.owner.ok(&["kv", "list", "app"]), "");
}

/// `tests/released/1` is never written again. A new format version gets a folder of its own.
#[test]
fn what_format_1_stored_still_opens() {
    let (released, user, data) = (repository("tests/released/1"), User::default(), TempDir::new().unwrap());
    for (folder, to) in [("host", data.path().to_owned()), ("home", user.path("home").into())] {
        for file in files_in(&released.join(folder)) {
            let copy = to.join(file.strip_prefix(released.join(folder)).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
        }
    }
    let path = |name: &str| released.join(name).to_str().unwrap().to_owned();
    let receipt = user.json(&["verify", "receipt", &path("receipt.cose"), "--allow-sim", "--owner", &user.key()]);
    let host = Server::start(Up::command(&data, "127.0.0.1:0", &[]));
    let (saved, cluster) = user.home().cluster(None).unwrap();
    assert_eq!(receipt["cluster_id"], cluster.id.to_string());
    user.ok(&["attest", &host.url, "--allow-sim", "--cluster", &saved]);

    // Each of these carries the marks that were stored.
    let app = &user.json(&["apps"])[0];
    assert_eq!((&app["version"], &app["secrets"][0]), (&receipt["claims"]["version"], &"token".into()));
    assert_eq!(user.ok(&["call", "kept/main"]), "");
    let export = user.ok(&["kv", "export", "kept"]);
    let row = |number| format!(r#"{{"bucket":"default","key":"key {number:03}","value":"{number:040}"}}"#);
    let rows = (0..600).filter(|number| *number != 7).map(row);
    assert!(export.lines().eq(rows.chain([r#"{"bucket":"loose","key_base64":"AP8=","value":"tail"}"#.into()])));
    assert_eq!(user.ok(&["kv", "get", "kept", "key 599"]), format!("{:040}", 599));
    assert_has!(user.ok(&["logs", "kept"]), "trapped");
    user.ok(&["kv", "set", "kept", "new", "value"]);
}
