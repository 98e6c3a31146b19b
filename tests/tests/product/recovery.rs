//! Bringing an app back when all its nodes are lost.

use std::fs;

use cloister_rig::{BUCKET, Cluster, Network, Shape};
use cloister_tests::cluster::Fleet;
use cloister_tests::{App, Up, User, assert_has};
use rustix::process::Signal;

use crate::boards::{approved, board};

/// Makes two-of-three shares, and gives each holder with their file.
fn share(owner: &User) -> [(User, String); 3] {
    let holders = [(); 3].map(|()| User::default());
    let keys = holders.each_ref().map(|holder| holder.does("recovery key"));
    let files = owner.does(&format!("recovery create app {} --threshold 2 --out {}", keys.join(" "), owner.path("")));
    let mut files = files.lines();
    holders.map(|holder| (holder, files.next().unwrap().into()))
}

fn release((holder, file): &(User, String), url: &str) -> String {
    holder.does(&format!("attest {url} --allow-sim"));
    holder.does(&format!("recovery release {file} --out released"));
    holder.path("released")
}

#[test]
fn enough_shares_bring_an_app_back_from_ciphertext_alone_in_a_new_era() {
    let mut lost = Up::start(&[]);
    let owner = &lost.owner;
    let stale = share(owner);
    let holders = share(owner);
    owner.pipe("password", &["secret", "set", "app", "db"]).ok();
    owner.deploy(&App::with_buckets("secret_env.DB = 'db'"));
    owner.connect().script("set early *500000");
    owner.does("rotate-key app");
    let members = board(owner);
    owner.connect().script("set late diagnosis");
    lost.server.signal(lost.server.pid(), Signal::KILL);
    lost.server.wait();
    fs::remove_file(lost.data.path().join("sim-sealing.key")).unwrap();

    let (new, owner) = (Up::start(&["--restore", lost.data.path().to_str().unwrap()]), &lost.owner);
    owner.does(&format!("attest {} --allow-sim", new.server.url));
    let [one, two, old] = [&holders[0], &holders[2], &stale[1]].map(|holder| release(holder, &new.server.url));
    assert_has!(owner.cannot(2, &format!("recovery release {} --out stolen", holders[1].1)), "does not open");
    assert_has!(owner.cannot(2, &format!("recover app {one} {}", holders[1].1)), "its holder can release it");
    assert_has!(owner.cannot(1, &format!("recover app {one} {one}")), "takes 2 shares, and this has 1");
    assert_has!(owner.cannot(1, &format!("recover app {one} {old}")), "not made together");
    assert_has!(owner.cannot(1, &format!("recover app {old} {}", release(&stale[0], &new.server.url))), "newer ones");
    let recover = format!("recover app {one} {two}");
    for user in [owner, &new.owner] {
        assert_has!(user.cannot(1, &recover), "its board");
    }
    owner.connect().get("/app/main").expect(404);

    owner.does(&format!("submit {}", approved(owner, &recover, &members[..2])));
    assert_eq!(new.owner.connect().script("get early; get late; setting DB"), "*500000; diagnosis; password");
    assert_has!(new.owner.does(&format!("inspect app --owner {}", owner.key())), "It is in era 1");
    let log = owner.does("audit app");
    assert_has!(log, "recover it on this cluster");
    // The first rotation came with the second set of shares.
    assert_has!(log, "generation 2");
    assert_has!(owner.cannot(1, "kv export app"), "its board");
}

#[test]
fn shares_still_work_for_a_cluster_that_is_lost_just_after_the_app_has_come() {
    let (first, mut lost) = (Up::start(&[]), Up::start(&[]));
    let (owner, holders) = (&first.owner, share(&first.owner));
    owner.deploy(&App::with_buckets(""));
    owner.connect().script("set patient diagnosis");
    owner.does(&format!("upgrade app --to {} --allow-sim", lost.server.url));
    lost.server.signal(lost.server.pid(), Signal::KILL);
    lost.server.wait();
    let new = Up::start(&["--restore", lost.data.path().to_str().unwrap()]);
    owner.does(&format!("attest {} --allow-sim", new.server.url));
    owner.does(&format!(
        "recover app {} {}",
        release(&holders[0], &new.server.url),
        release(&holders[1], &new.server.url)
    ));
    assert_eq!(owner.value("default", "patient"), "diagnosis");
}

#[test]
fn an_app_of_a_lost_cluster_of_many_machines_comes_back_from_nats_and_s3() {
    let shape = Shape { keepers: 1, workers: 1, ..Shape::FULL };
    let Some(mut fleet) = Fleet::start(1, shape, Network::default(), &[]) else { return };
    fleet.deploy(&App::with_buckets(""));
    let holders = share(&fleet.owner);
    fleet.script(0, "set patient diagnosis");
    fleet.members().for_each(|member| member.process.kill());
    let flags = ["--restore-name=test", &format!("--restore-s3=s3://{BUCKET}/test")];
    let new = Cluster::new(&fleet.tools, &fleet.servers, "heir").unwrap().start(shape, &flags).unwrap();
    let (owner, url) = (&fleet.owner, &new.workers[0].url);
    fleet.switch_to(&new.workers[0]);
    let recover = format!("recover app {} {}", release(&holders[0], url), release(&holders[1], url));
    assert_has!(User::of(url).cannot(1, &recover), "lacks the right `recovery`");
    owner.does(&recover);
    assert_eq!(owner.value("default", "patient"), "diagnosis");
}
