//! Secrets: who may set them, and which functions they reach.

use std::process::Command;

use cloister_tests::{App, Ran, Up, User, assert_has, files_in, guest, holds};

#[test]
fn a_secret_reaches_only_the_function_that_lists_it_and_is_replaced_without_a_deploy() {
    let (up, source) = (Up::start(&[]), guest("probe"));
    let owner = &up.owner;
    owner.pipe("first password\r\n", &["secret", "set", "app", "db"]).ok();
    owner.deploy(&App::new(
        "app",
        "probe",
        &format!(
            "secrets = ['db']\nsecret_env = {{ DB = 'db' }}\nsecret_files = {{ '/run/db' = 'db' }}\n\
             [function.other]\nsource = {source:?}"
        ),
    ));
    let seen =
        |function| ["setting?db", "env", "read?/run/db"].map(|path| owner.does(&format!("call app/{function}/{path}")));
    seen("main").iter().for_each(|text| assert_has!(text, "\"first password\""));
    assert!(!seen("other").concat().contains("password"));
    owner.pipe("second password", &["secret", "set", "app", "db"]).ok();
    seen("main").iter().for_each(|text| assert_has!(text, "\"second password\""));
    assert_eq!(owner.does("secret list app"), "db");

    let stranger = User::of(&up.server.url);
    for command in ["secret generate app db", "secret delete app db"] {
        assert_has!(stranger.cannot(1, command), "--rights secrets");
    }
    stranger.cannot(1, "secret list app");
    assert_has!(owner.does("call app/main/setting?db"), "second password");
    owner.does("audit app --out log");
    for file in files_in(up.data.path()).into_iter().chain([owner.path("log").into()]) {
        assert!(!holds(&std::fs::read(&file).unwrap(), b"d password"), "{file:?}");
    }
}

#[test]
fn the_keeper_generates_keys_and_certificates_that_openssl_accepts() {
    let up = Up::start(&[]);
    let owner = &up.owner;
    for recipe in [
        "random --random 48",
        "ed --key-pair ed25519",
        "ec --key-pair P256",
        "ca --certificate clinic --authority",
        "leaf --certificate db.test,127.0.0.1 --issuer ca --days 7",
    ] {
        owner.does(&format!("secret generate app {recipe}"));
    }
    let files = ["random", "ed", "ec", "leaf"].map(|name| format!("secret_files.'/run/{name}' = '{name}'\n"));
    owner.deploy(&App::new("app", "probe", &files.concat()));
    let value = |name: &str| {
        let shown = owner.does(&format!("call app/main/read?/run/{name}"));
        serde_json::from_str::<String>(&shown[3..shown.len() - 1]).unwrap()
    };
    let openssl = |input: String, arguments: &str| {
        let mut command = Command::new("openssl");
        Ran::of(command.args(arguments.split(' ')).current_dir(owner.path("")), input.as_bytes()).ok()
    };
    assert_eq!(hex::decode(value("random")).unwrap().len(), 48);
    for name in ["ed", "ec"] {
        assert_eq!(openssl(value(name), "pkey -pubout").trim(), owner.does(&format!("secret public app {name}")));
    }
    owner.write("authority.pem", owner.does("secret public app ca"));
    openssl(value("leaf"), "verify -x509_strict -CAfile authority.pem -verify_hostname db.test -purpose sslclient");
    assert_eq!(openssl(value("leaf"), "pkey -pubout"), openssl(value("leaf"), "x509 -noout -pubkey"));

    assert!(!owner.does("secret list app --json").contains("PRIVATE"));
    assert_has!(owner.cannot(1, "secret public app random"), "no key");
    assert_has!(owner.cannot(2, "secret generate app x --certificate a --issuer leaf"), "as an authority");
    let before = value("random");
    assert_has!(owner.cannot(2, "secret generate app random --random 3"), "16..=4096");
    assert_eq!(value("random"), before);
    owner.does("secret generate app random --random 48");
    assert_ne!(value("random"), before);
}

#[test]
fn a_grant_is_for_one_version_of_one_app_until_it_is_ended() {
    let up = Up::start(&[]);
    let (lender, borrower) = (&up.owner, User::of(&up.server.url));
    lender.pipe("lent", &["secret", "set", "vault", "key"]).ok();
    let app =
        |name, more: &str| App::new(name, "probe", &format!("secret_env.KEY = '{}/vault/key'\n{more}", lender.key()));
    let has_it = |name| {
        String::from_utf8_lossy(&borrower.pipe("", &["call", &format!("{name}/main/env")]).stdout).contains("lent")
    };
    let version = borrower.deploy(&app("app", ""));
    borrower.deploy(&app("twin", ""));
    assert!(!has_it("app"));

    let grant = format!("secret grant vault key --to app --owner {} --version {version}", borrower.key());
    assert_has!(borrower.cannot(1, &grant), "`policy`");
    lender.does(&grant);
    assert_eq!([has_it("app"), has_it("twin")], [true, false]);
    borrower.deploy(&app("app", "env.OTHER = 'code'"));
    assert!(!has_it("app"));
    borrower.does("rollback app");
    assert!(has_it("app"));
    lender.does("secret ungrant vault key --to app");
    assert!(!has_it("app"));
}
