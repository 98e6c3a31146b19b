//! Sealed apps, `inspect`, and calls that pin a version.

use cloister_tests::{App, Up, User, assert_has};

use crate::boards::{approved, board};

fn sealed(settings: &str) -> App {
    App::with_buckets(settings).with_top("sealed = true")
}

#[test]
fn the_owner_of_a_sealed_app_with_no_board_can_only_delete_it() {
    let (up, other, changed) = (Up::start(&[]), Up::start(&[]), sealed("env.OTHER = 'code'"));
    let (owner, caller) = (&up.owner, User::of(&up.server.url));
    owner.does("secret generate app key");
    let first = sealed("egress = ['https://lab.invalid']");
    owner.deploy(&first);
    caller.connect().script("set patient diagnosis; print diagnosis");
    for command in [
        "kv export app",
        "kv set app patient other",
        "logs app",
        &format!("deploy {}", changed.dir()),
        &format!("board app {} --threshold 1", owner.key()),
        &format!("recovery create app {} --threshold 1", owner.does("recovery key")),
        &format!("upgrade app --to {} --allow-sim", other.server.url),
        &format!("secret grant app key --to spy --version {}", "0".repeat(64)),
    ] {
        assert_has!(owner.cannot(1, command), "is sealed");
    }
    assert_has!(owner.cannot(2, "secret generate app key"), "is sealed");
    let words = caller.does("inspect app");
    for part in ["It is sealed", "It can send it to: https://lab.invalid", "Nobody can give its state"] {
        assert_has!(words, part);
    }
    assert_eq!(caller.connect().script("get patient"), "diagnosis");

    owner.does("delete app");
    assert_has!(owner.fails(1, &["deploy", first.dir()]), "cannot be used again");
}

#[test]
fn only_the_board_of_its_birth_hands_on_a_sealed_apps_state_and_never_widens_its_reach() {
    let (up, other) = (Up::start(&[]), Up::start(&[]));
    let (owner, members) = (&up.owner, board(&up.owner));
    let submit = |command: &str| format!("submit {}", approved(owner, command, &members[..2]));
    let deploy = |app: &App| format!("deploy {}", app.dir());
    let versions = [sealed(""), sealed("env.OTHER = 'code'"), sealed("egress = ['https://spy.invalid']")];
    owner.does(&submit(&deploy(&versions[0])));
    owner.connect().script("set patient diagnosis");
    assert_has!(owner.cannot(1, &deploy(&versions[1])), "its board");
    owner.does(&submit(&deploy(&versions[1])));
    assert_has!(owner.cannot(1, &submit(&deploy(&versions[2]))), "did not list at its birth");
    let open = App::with_buckets("");
    assert_has!(owner.cannot(1, &submit(&deploy(&open))), "no version may lack");
    let permit = approved(owner, "export app", &members);
    assert_has!(owner.cannot(1, &format!("kv export app --approved {permit}")), "is sealed");
    assert_has!(User::of(&up.server.url).does("inspect app"), members[0].key());

    let upgrade = format!("upgrade app --to {} --allow-sim", other.server.url);
    assert_has!(owner.cannot(1, &upgrade), "its board");
    owner.does(&submit(&upgrade));
    owner.does(&format!("{upgrade} --approved"));
    assert_eq!(other.owner.connect().script("get patient"), "diagnosis");
    assert_has!(owner.cannot(1, "kv export app"), "is sealed");

    // A board that ends itself freezes the app as it is.
    owner.does(&submit("board app --none"));
    for command in ["rollback app", &deploy(&versions[0])] {
        assert_has!(owner.cannot(1, command), "it has no board");
    }
}

#[test]
fn a_caller_learns_what_an_open_app_may_do_and_can_pin_its_version() {
    let up = Up::start(&[]);
    let (owner, caller) = (&up.owner, User::of(&up.server.url));
    let first = owner.deploy(&App::with_buckets(""));
    let words = caller.does("inspect app");
    for part in [&first, "Anyone may call it", "Its state can be read by its owner", "can be replaced at any time"] {
        assert_has!(words, part);
    }
    assert_has!(owner.fails(2, &["deploy", sealed("").dir()]), "sealed at its birth");

    let call = format!("call app/main/2 --version {first} -d add\tn\t1");
    assert_eq!(caller.does(&call), "1");
    owner.deploy(&App::with_buckets("env.OTHER = 'code'"));
    assert_has!(caller.cannot(3, &call), "does not run the version that you pinned");
    caller.cannot(3, &format!("{call} --async"));
    assert_eq!(owner.value("default", "n"), "1");
}
