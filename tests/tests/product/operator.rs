//! What the operator may do, and what not.

use cloister_tests::{App, Up, User, assert_has, holds};

/// A node, and the user whom it knows as its operator.
pub fn operated(flags: &[&str]) -> (Up, User) {
    let operator = User::default();
    let up = Up::start(&[&["--operator", &operator.key()], flags].concat());
    operator.does(&format!("attest {} --allow-sim", up.server.url));
    (up, operator)
}

#[test]
fn the_operator_admits_owners_and_sets_their_quotas() {
    let ((up, operator), app) = (operated(&["--admit", &User::default().key()]), App::with_buckets(""));
    let (owner, key, deploy) = (&up.owner, up.owner.key(), format!("deploy {}", app.dir()));
    assert_has!(owner.cannot(1, &deploy), "`cloister operator admit`");
    assert_has!(owner.cannot(1, &format!("operator admit {key}")), "only the operator");
    operator.does(&format!("operator admit {key} --apps 1 --quota 1mib"));
    assert_eq!(operator.does("operator owners"), format!("{key}, 1 apps, 1 MiB each"));
    owner.does(&deploy);
    assert_has!(owner.fails(1, &["deploy", App::new("second", "hello", "").dir()]), "quota of 1 apps");
    let set = |at: u32| owner.pipe(vec![1; 400_000], &["kv", "set", "app", &at.to_string()]);
    assert_has!((0..20).map(set).find(|ran| ran.code != Some(0)).unwrap().stderr, "quota");
    operator.does(&format!("operator admit {key} --quota 1GiB"));
    set(99).ok();

    operator.does(&format!("operator remove {key}"));
    assert_has!(owner.cannot(1, &deploy), "has not admitted");
    assert_eq!(owner.value("default", "99").len(), 400_000);
    owner.does("delete app");
}

#[test]
fn neither_the_operator_nor_a_stranger_has_any_right_on_an_app() {
    let ((up, operator), other, app) = (operated(&[]), Up::start(&[]), App::with_buckets("env.OTHER = 'code'"));
    up.owner.does("secret generate app key");
    up.owner.deploy(&App::with_buckets("").with_top("access = 'keys'"));
    up.owner.does("caller add app ward");
    up.owner.connect().script("set patient diagnosis");
    let before = up.owner.does("audit app");
    for user in [operator, User::of(&up.server.url)] {
        for command in [
            &format!("deploy {}", app.dir()),
            "delete app",
            "call app/main/2",
            "kv export app",
            "kv erase app patient",
            "logs app",
            "audit app",
            "usage app",
            "secret list app",
            "secret delete app key",
            "caller add app spy",
            "caller list app",
            "caller revoke app ward",
            "rotate-key app",
            "recovery shares app",
            &format!("recovery create app {} --threshold 1", user.does("recovery key")),
            &format!("board app {} --threshold 1", user.key()),
            &format!("delegate app {} --rights export", user.key()),
            &format!("owner app {}", user.key()),
            &format!("upgrade app --to {} --allow-sim", other.server.url),
            &format!("upgrade app --to {} --approved", other.server.url),
            &format!("upgrade app --releases-of {}", user.key()),
        ] {
            assert_has!(user.cannot(1, command), "owner");
        }
    }
    assert_eq!(up.owner.does("audit app"), before);
    assert_eq!(up.owner.value("default", "patient"), "diagnosis");
}

#[test]
fn both_sides_get_the_same_usage_and_receipts_account_for_it() {
    let (up, operator) = operated(&[]);
    let owner = &up.owner;
    owner.deploy(&App::new("private-name", "probe", ""));
    let call = |receipt| owner.does(&format!("call private-name/main/echo -d diagnosis --receipt {receipt}"));
    let _ = ["1", "2"].map(call);
    owner.cannot(1, "usage");
    let billed = operator.json(&["usage", "--out", &owner.path("bill")]);
    assert_eq!((&billed["calls"], &billed["usage"]["consumed"]), (&2.into(), &18.into()));
    assert_eq!(owner.json(&["usage", "private-name"])["usage"], billed["usage"]);
    let mut bill = std::fs::read(owner.path("bill")).unwrap();
    assert!(!holds(&bill, b"diagnosis") && !holds(&bill, b"private-name"));

    let verify = "verify usage bill --allow-sim --receipts 1";
    assert!(!owner.does(verify).contains("all of it"));
    assert_has!(owner.does(&format!("{verify} 2 2")), "2 receipts account for all of it");
    call("3");
    assert_has!(owner.cannot(3, &format!("{verify} 2 3")), "show more than its statements");
    let at = memchr::memmem::find(&bill, b"calls\x02").unwrap();
    bill[at + 5] = 9;
    owner.write("bill", bill);
    owner.cannot(3, verify);
}
