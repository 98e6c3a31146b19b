//! The audit log.

use std::fs;

use cloister_tests::hostile::Hostile;
use cloister_tests::{App, Up, User, assert_has};
use cloister_wire::Format;
use cloister_wire::audit::Log;
use cloister_wire::host::{Fault, Request};

use crate::boards::{approved, board};

#[test]
fn an_auditor_sees_each_deploy_approval_and_read_and_any_edit_of_the_log() {
    let mut up = Up::start(&[]);
    let version = up.owner.deploy(&App::with_buckets(""));
    for command in ["kv set app patient diagnosis", "kv get app patient", "kv export app", "logs app"] {
        up.owner.does(command);
    }
    up.owner.does("audit app --out early");
    up.server.stop();
    up.restart();
    let (owner, members, auditor) = (&up.owner, board(&up.owner), User::default());
    owner.does(&format!("submit {}", approved(owner, "secret generate app key", &members[1..])));
    assert_has!(User::of(&up.server.url).cannot(1, "audit app"), "--rights audit");
    owner.does("audit app --out late");

    let (key, [early, late]) = (owner.key(), ["early", "late"].map(|name| owner.path(name)));
    let shown = auditor.does(&format!("verify audit {late} --allow-sim --owner {key} --since {early}"));
    let expected =
        [&version, "wrote to the bucket `default`", "read the bucket", "read all", "read the log", "sign for"];
    assert_eq!(shown.lines().count(), expected.len() + 1, "{shown}");
    shown.lines().zip(expected).for_each(|(line, part)| assert_has!(line, part));
    members[1..].iter().for_each(|member| assert_has!(shown.lines().last().unwrap(), member.key()));
    assert!(!cloister_tests::holds(&fs::read(&late).unwrap(), b"patient"));

    auditor.cannot(3, &format!("verify audit {late}"));
    auditor.cannot(3, &format!("verify audit {late} --allow-sim --owner {}", auditor.key()));
    auditor.cannot(3, &format!("verify audit {early} --allow-sim --since {late}"));
    let edits: [fn(&mut Log); 4] = [
        |log| drop(log.entries.remove(2)),
        |log| drop(log.entries.pop()),
        |log| log.entries.swap(2, 3),
        |log| log.entries.push(log.entries[2].clone()),
    ];
    for edit in edits {
        let mut log = Log::decode(&fs::read(&late).unwrap()).unwrap();
        edit(&mut log);
        auditor.cannot(3, &format!("verify audit {} --allow-sim", auditor.write("edited", log.encode())));
    }
}

#[test]
fn an_owner_reads_nothing_while_the_host_keeps_that_out_of_the_log() {
    let host = Hostile::found();
    let owner = User::of(&host.network.url());
    owner.deploy(&App::with_buckets(""));
    owner.connect().script("set patient diagnosis");
    host.refuse(|request| matches!(request, Request::Append { .. }).then_some(Fault::Full));
    let refused = owner.pipe("", &["kv", "export", "app"]);
    assert_eq!((refused.code, refused.stdout.len()), (Some(1), 0));
}
