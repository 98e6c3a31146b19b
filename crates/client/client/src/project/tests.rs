use std::fs;

use cloister_wire::manifest::Manifest;

use super::*;
use crate::Kind;

const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";
const CLEAN: &str = r#"name = "photos"
access = "public"

[function.scale]
source = "scale.wasm"
memory = "64MiB"
timeout = "90s"
config = { size = "224", banner = """two
lines""" }
secrets = ["b", "a"]
egress = ["https://api.example.com"]
files = { "/model" = "model/" }
"#;

fn manifest(text: &str) -> Result<Manifest> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(MANIFEST), text).unwrap();
    fs::write(folder.path().join("scale.wasm"), EMPTY_COMPONENT).unwrap();
    fs::create_dir_all(folder.path().join("model/empty")).unwrap();
    fs::write(folder.path().join("model/weights"), "1 2 3").unwrap();
    Ok(Project::read(folder.path())?.package()?.manifest().clone())
}

#[test]
fn a_file_as_people_save_it_gives_the_same_version() {
    let clean = manifest(CLEAN).unwrap();
    let scale = clean.functions.values().next().unwrap();
    assert_eq!((scale.memory, scale.timeout_ms, clean.access), (64 << 20, 90_000, Access::Public));
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.trim_end().into(),
        CLEAN.replace("64MiB", "64 mib").replace("90s", "1M 30S"),
        CLEAN.replace("\"224\"", "224").replace("\"b\", \"a\"", "'a', 'b',"),
        CLEAN.replace("api.example.com", "API.example.com:443/").replace("model/", "./model"),
    ];
    for variant in variants {
        assert_eq!(manifest(&variant).unwrap().version(), clean.version(), "{variant}");
    }
    assert_ne!(manifest(&CLEAN.replace("224", "225")).unwrap().version(), clean.version());
}

#[test]
fn a_bad_manifest_is_refused_with_its_line_and_cause() {
    let cases = [
        ("memory", "memroy", "line 6: unknown key `memroy`; the nearest known key is `memory`"),
        ("function.", "functions.", "line 4: unknown key `functions`; the nearest known key is `function`"),
        ("\"64MiB\"", "64", "line 6: `memory`: \"64\" is not a size"),
        ("64MiB", "5GiB", "line 6: `memory`: \"5GiB\" is over the limit of 4 GiB"),
        ("90s", "0s", "line 7: `timeout`: \"0s\" is not between"),
        ("\"public\"", "\"pubic\"", "line 2: `access`"),
        ("\"photos\"", "\"My Photos\"", "line 1: `name`"),
        ("https://api", "http://api", "line 11: `egress`: \"http://api.example.com\" is not encrypted"),
        ("[\"b\", \"a\"]", "\"a\"", "line 10: `secrets`: expected a list"),
        ("source = \"scale.wasm\"", "", "line 4: `scale`: this function has no `source`"),
        ("timeout = \"90s\"", "max_calls = -5", "line 7: `max_calls`"),
        ("timeout = \"90s\"", "memory = \"1MiB\"", "line 7: duplicate key"),
        ("scale.wasm", "cloister.toml", "cloister.toml: it is not a WebAssembly file"),
        ("model/", "missing/", "missing/: No such file"),
        ("name = \"photos\"", "", "it has no `name`"),
    ];
    for (from, to, expected) in cases {
        let error = manifest(&CLEAN.replace(from, to)).unwrap_err();
        assert_eq!(error.kind, Kind::Usage);
        assert!(error.message.contains(expected), "{error}");
    }
}

#[test]
fn deep_nesting_is_refused_and_overflows_no_stack() {
    let text = format!("{CLEAN}args = {}", "[".repeat(100_000));
    assert_eq!(manifest(&text).unwrap_err().kind, Kind::Usage);
}
