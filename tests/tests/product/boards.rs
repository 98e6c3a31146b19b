//! Boards, delegates and owners' keys.

use std::fs;

use cloister_tests::{App, RUNTIME, Ran, Up, User, assert_has};
use cloister_wire::Format;
use cloister_wire::state::{Query, Read};
use futures::FutureExt;

/// Puts `app` under two of three new users, who have attested no cluster.
pub fn board(owner: &User) -> [User; 3] {
    let members = [(); 3].map(|()| User::default());
    owner.does(&format!("board app {} --threshold 2", members.each_ref().map(User::key).join(" ")));
    members
}

/// Proposes a command, has those members approve it, and gives the file.
pub fn approved(owner: &User, command: &str, members: &[User]) -> String {
    let file = owner.path(&format!("{}.proposal", fastrand::u64(..)));
    owner.does(&format!("propose --file {file} {command}"));
    members.iter().for_each(|member| drop(member.does(&format!("approve {file}"))));
    file
}

fn edition(name: &str) -> App {
    App::with_buckets(&format!("env.EDITION = '{name}'"))
}

#[test]
fn a_deploy_under_a_board_takes_enough_approvals_and_they_count_once() {
    let (up, new) = (Up::start(&[]), edition("new"));
    let (owner, running) = (&up.owner, || up.owner.connect().script("setting EDITION"));
    owner.deploy(&edition("old"));
    let (members, deploy) = (board(owner), format!("deploy {}", new.dir()));
    let takeover = format!("board app {} --threshold 1", owner.key());
    for command in [&deploy, &takeover, "board app --none", "delete app", "kv export app", "secret generate app key"] {
        assert_has!(owner.cannot(1, command), "takes 2 signatures of its board");
    }

    let file = approved(owner, &deploy, &[User::default()]);
    let shown = members[0].does(&format!("approve {file} --show"));
    assert_has!(shown, "- functions.main.env.EDITION = \"old\"\n  + functions.main.env.EDITION = \"new\"");
    let copy = owner.write("copy", fs::read(&file).unwrap());
    (0..2).for_each(|_| drop(members[0].does(&format!("approve {file}"))));
    let refusal = owner.cannot(1, &format!("submit {file}"));
    assert_has!(refusal, "this has 1");
    assert_has!(refusal, members[2].key());
    assert_eq!(running(), "old");

    members[1].does(&format!("approve {copy}"));
    let mut altered = fs::read(&copy).unwrap();
    let at = memchr::memmem::find(&altered, b"cnew").unwrap();
    altered[at + 1] = b'f';
    assert_ne!(owner.pipe("", &["submit", &owner.write("altered", altered), &file]).code, Some(0));
    let elsewhere = Up::start(&[]);
    assert_ne!(elsewhere.owner.pipe("", &["submit", &file, &copy]).code, Some(0));
    owner.does(&format!("submit {file} {copy}"));
    assert_eq!(running(), "new");

    owner.does(&format!("submit {}", approved(owner, "rollback app", &members[1..])));
    assert_has!(owner.cannot(1, &format!("submit {file} {copy}")), "has been used");
    assert_eq!(running(), "old");
    owner.does(&format!("submit {}", approved(owner, "board app --none", &members[..2])));
    owner.deploy(&new);
}

#[test]
fn an_approved_export_is_for_one_key_and_one_command() {
    let up = Up::start(&[]);
    let owner = &up.owner;
    owner.deploy(&edition("only"));
    owner.does("kv set app patient diagnosis");
    let members = board(owner);
    let short = approved(owner, "export app", &members[..1]);
    assert_has!(owner.cannot(1, &format!("kv export app --approved {short}")), "this has 1");
    let file = approved(owner, "export app", &members[..2]);
    let export = format!("kv export app --approved {file}");
    assert_has!(User::of(&up.server.url).cannot(2, &export), "no permit for your key");
    assert_has!(owner.does(&export), "diagnosis");
    assert_has!(owner.cannot(1, &export), "has been used");
    owner.cannot(1, "kv export app");
    let file = approved(owner, "export app", &members[..2]);
    assert_has!(owner.cannot(1, &format!("kv set app patient other --approved {file}")), "`import`");
}

#[test]
fn a_delegate_has_its_rights_alone_until_they_are_taken_back() {
    let up = Up::start(&[]);
    let (owner, ci, app) = (&up.owner, User::of(&up.server.url), edition("built"));
    owner.deploy(&edition("first"));
    let (deploy, delegate) = (format!("deploy {}", app.dir()), format!("delegate app {} --rights deploy", ci.key()));
    assert_has!(ci.cannot(1, &deploy), format!("`cloister {delegate}`"));
    owner.does(&delegate);
    ci.does(&deploy);
    assert_eq!(owner.connect().script("setting EDITION"), "built");
    for (command, right) in [
        ("kv export app", "export"),
        ("kv set app key value", "import"),
        ("logs app", "logs"),
        ("secret generate app key", "secrets"),
        ("caller add app friend", "callers"),
        ("delete app", "policy"),
        (&format!("{delegate},export"), "policy"),
        (&format!("owner app {}", ci.key()), "policy"),
    ] {
        assert_has!(ci.cannot(1, command), format!("lacks the right `{right}`"));
    }
    assert_has!(owner.cannot(2, &format!("{delegate},policy")), "cannot be delegated");
    owner.does(&format!("delegate app {} --revoke", ci.key()));
    assert_has!(ci.cannot(1, "rollback app"), "lacks the right `deploy`");
}

#[test]
fn a_request_that_is_held_back_does_not_outlast_its_right() {
    let up = Up::start(&[]);
    let (owner, delegate) = (&up.owner, User::of(&up.server.url));
    owner.deploy(&edition("only"));
    owner.does(&format!("delegate app {} --rights export", delegate.key()));
    let caller = delegate.connect();
    let held = [(); 2].map(|()| {
        let ((release, released), caller) = (tokio::sync::oneshot::channel::<()>(), caller.clone());
        let query = released.map(|_| Ok(Query::Read(Read::Key("key".into())).encode().into())).into_stream();
        let request = http::Request::post("/.cloister/v1/apps/app/state");
        let answer = RUNTIME.spawn(async move { caller.send(request, cloister_client::body::streamed(query)).await });
        move || (drop(release), RUNTIME.block_on(answer).unwrap().status).1
    });
    let [early, late] = held;
    assert_eq!(early(), 200);
    owner.does(&format!("delegate app {} --revoke", delegate.key()));
    assert_eq!(late(), 403);
}

#[test]
fn a_key_can_be_locked_and_replaced_and_its_apps_keep_their_ids() {
    let up = Up::start(&[]);
    let (owner, caller) = (&up.owner, User::of(&up.server.url));
    owner.deploy(&edition("only"));
    caller.does("call app/main/2 -d add\tn\t1");
    let (first, plain) = (owner.key(), fs::read(owner.path("home/key.json")).unwrap());
    let with = |passphrase: &str, arguments: &[&str]| {
        let names = ["CLOISTER_PASSPHRASE", "CLOISTER_NEW_PASSPHRASE"];
        Ran::of(owner.command(arguments).envs(names.map(|name| (name, passphrase))), b"")
    };
    with("correct horse", &["key", "lock"]).ok();
    let seed = serde_json::from_slice::<serde_json::Value>(&plain).unwrap()["seed"].as_str().unwrap().to_owned();
    assert!(!fs::read_to_string(owner.path("home/key.json")).unwrap().contains(&seed));
    assert_has!(owner.cannot(2, "apps"), "CLOISTER_PASSPHRASE");
    assert_has!(with("wrong horse", &["apps"]).stderr, "passphrase");
    assert_eq!(owner.key(), first);

    let second = with("correct horse", &["key", "rotate"]).ok();
    assert!(second.trim() == owner.key() && owner.key() != first);
    with("correct horse", &["key", "unlock"]).ok();
    assert_eq!(owner.value("default", "n"), "1");
    assert_eq!(caller.does(&format!("call app/main/2 --owner {first} -d get\tn")), "1");
    caller.write("home/key.json", plain);
    assert_has!(caller.cannot(1, "kv export app"), "belongs to another owner");
    caller.cannot(1, &format!("owner app {first}"));
}
