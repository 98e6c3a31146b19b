//! An `Idempotency-Key` makes a call safe to repeat.

use cloister_tests::{App, Up, User, assert_has, eventually};

#[test]
fn a_direct_call_with_a_key_takes_effect_once_even_across_a_restart() {
    let mut up = Up::start(&[]);
    up.owner.deploy(&App::with_steps("[workflow.w]\nsteps = ['a', 'b']"));
    let call =
        |user: &User, target, key, data| user.pipe("", &["call", target, "-H", key, "--data", data, "--receipt", "r"]);
    let (one, two) = ("Idempotency-Key: one", "Idempotency-Key: two");
    assert_eq!(call(&up.owner, "app/w?add=n", one, "x").ok(), "x 1 2");
    up.server.stop();
    up.restart();
    assert_eq!(call(&up.owner, "app/w?add=n", one, "x").ok(), "x 1 2");
    let claims = up.owner.json(&["verify", "receipt", "r", "--allow-sim"])["claims"].take();
    assert_eq!(
        (&claims["repeated"], &claims["usage"]["cpu_us"], &claims["steps"][1]["name"]),
        (&true.into(), &0.into(), &"b".into())
    );
    assert_has!(call(&up.owner, "app/w?add=n", one, "y").stderr, "has been used for another request (422");

    // A failure leaves nothing, so the same key can be tried again.
    assert_eq!(call(&up.owner, "app/a?add=n,note=tries,trap=1", two, "").code, Some(1));
    assert_eq!(call(&up.owner, "app/a?add=n,note=tries,trap=1", two, "").ok(), " 3");

    // Each caller has keys of its own.
    let other = User::of(&up.server.url);
    assert_eq!(call(&other, "app/w?add=n", one, "x").ok(), "x 4 5");
    let curl = |who| other.curl(&["-i", "-H", one, "-H", who, &format!("{}/app/a?add=n", up.server.url)]).ok();
    let [ada, again, bob] = ["Authorization: ada", "Authorization: ada", "Authorization: bob"].map(curl);
    assert!(ada.ends_with(" 6") && again.ends_with(" 6") && bob.ends_with(" 7"));
    assert!(again.contains("idempotent-replayed: true") && !ada.contains("idempotent-replayed"));
}

#[test]
fn a_repeat_of_a_call_that_still_runs_gets_409_and_a_queued_one_its_first_id() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::with_steps(""));
    let call = ["call", "app/a?add=n,note=began,await=go", "-H", "Idempotency-Key: k"];
    std::thread::scope(|scope| {
        let first = scope.spawn(|| up.owner.ok(&call));
        eventually("it began", || up.owner.value("loose", "began") == "1");
        assert_has!(up.owner.fails(1, &call), "is still running (409");
        up.owner.ok(&["kv", "set", "app", "go", "1", "--bucket", "loose"]);
        assert_eq!(first.join().unwrap(), up.owner.ok(&call));
    });
    let queued = [&call[..], &["--async"]].concat();
    assert_eq!(up.owner.ok(&queued), up.owner.ok(&queued));
    assert_has!(up.owner.fails(1, &[&queued[..], &["--data", "other"]].concat()), "another request");
    assert_eq!(up.owner.calls().len(), 1);
}
