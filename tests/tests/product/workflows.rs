//! Workflows that run in place, and functions that call functions.

use cloister_tests::hostile::Hostile;
use cloister_tests::{App, Up, User, assert_has, eventually, guest, holds, noise};

fn deployed(rest: &str) -> Up {
    let up = Up::start(&[]);
    up.owner.deploy(&App::with_steps(rest));
    up
}

/// The answer of a direct call, which a queued one must give too.
#[track_caller]
fn both_ways(user: &User, target: &str, data: &str) -> String {
    let direct = user.ok(&["call", target, "--data", data, "--receipt", "direct"]);
    forget(user, &["x", "y"]);
    assert_eq!(user.ok(&["result", &user.queue(target, data), "--wait", "--receipt", "queued"]), direct);
    assert_eq!(names(user, "direct"), names(user, "queued"));
    direct
}

fn forget(owner: &User, notes: &[&str]) {
    notes.iter().for_each(|key| drop(owner.ok(&["kv", "delete", "app", key, "--bucket", "loose"])));
}

fn names(user: &User, receipt: &str) -> Vec<String> {
    let steps = user.json(&["verify", "receipt", receipt, "--allow-sim"])["claims"]["steps"].take();
    let mut names = Vec::from_iter(steps.as_array().unwrap().iter().map(|step| step["name"].as_str().unwrap().into()));
    names.sort();
    names
}

#[test]
fn ten_steps_carry_a_photo_within_the_node_and_one_receipt_proves_their_order() {
    let host = Hostile::found();
    let (owner, photo) = (User::of(&host.network.url()), noise(1, 10 << 20));
    let relay = format!("internal = true\n[function.relay]\nsource = {:?}\n", guest("relay"));
    let steps = "['relay', 'a', 'relay', 'relay', 'b', 'relay', 'relay', 'relay', 'c', 'relay']";
    let version = owner.deploy(&App::with_steps(&format!("{relay}[workflow.ten]\nsteps = {steps}")));
    let (before, data) = (host.transcript().len(), format!("@{}", owner.write("photo", &photo)));
    assert!(owner.pipe("", &["call", "app/ten", "--data", &data, "--receipt", "r"]).stdout == photo);
    assert!(host.transcript().len() - before < 10_000 && !holds(&host.network.recorded(), &photo[..32]));

    let verify = ["verify", "receipt", "r", "--allow-sim", "--input", "photo", "--output", "photo"];
    let with = |more: &[&str]| owner.pipe("", &[&verify[..], more].concat());
    let text = with(&["--workflow", "ten", "--version", &version, "--step", "b=photo"]).ok();
    assert_has!(text, "\n  └─ relay  code ");
    assert_has!(text, format!("\n{}└─ relay-7 (relay)  code ", " ".repeat(29)));
    let steps = owner.json(&verify)["claims"]["steps"].take();
    assert!((1..10).all(|at| steps[at]["after"] == serde_json::json!([steps[at - 1]["name"]])), "{steps}");
    assert!(steps[10].is_null() && steps[0]["code"] != steps[1]["code"] && steps[0]["code"] == steps[2]["code"]);
    for wrong in [["--workflow", "nine"], ["--version", &"0".repeat(64)], ["--step", "b=r"], ["--step", "d=photo"]] {
        assert_eq!(with(&wrong).code, Some(3), "{wrong:?}");
    }

    // A caller can neither enter the chain in its middle, nor test guesses at what passed there.
    let caller = User::of(&host.network.url());
    assert_has!(caller.fails(1, &["call", "app/c"]), "`c` is internal");
    assert_has!(caller.fails(1, &["call", "app/c", "--async"]), "`c` is internal");
    caller.ok(&["call", "app/ten", "--data", "x", "--receipt", "r"]);
    let guess = format!("b={}", caller.write("guess", "x"));
    assert_has!(caller.fails(3, &["verify", "receipt", "r", "--allow-sim", "--step", &guess]), "only the owner's");
}

#[test]
fn branches_run_side_by_side_and_a_join_gets_each_answer() {
    let up = deployed(
        "[workflow.w.step]
         a = { path = '/?tag' }
         b = { after = 'a', path = '/?note=b,await=c,tag,type=text/plain' }
         c = { after = 'a', path = '/?note=c,await=b,tag' }
         join = { function = 'a', after = ['c', 'b'], path = '/there?describe' }",
    );
    let direct = up.owner.ok(&["call", "app/w", "--data", "in", "--receipt", "r"]);
    forget(&up.owner, &["b", "c"]);
    for joined in [direct, up.owner.ok(&["result", &up.owner.queue("app/w", "in"), "--wait"])] {
        let boundary = &joined[2..50];
        let part = |name, kind| {
            format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"; filename=\"{name}\"\r\nContent-Type: {kind}\r\n\r\nin a {name}\r\n"
            )
        };
        assert_has!(
            joined,
            format!(
                "{}{}--{boundary}--\r\n POST /there",
                part("c", "application/octet-stream"),
                part("b", "text/plain")
            )
        );
        assert_has!(joined, format!("multipart/form-data; boundary={boundary}"));
    }
    assert_has!(up.owner.ok(&["verify", "receipt", "r", "--allow-sim"]), "; after c, b");
}

#[test]
fn a_steps_answer_chooses_the_branch() {
    let up = deployed(
        "[workflow.w.step]
         a = {}
         b = { after = 'a', when = { a = ['urgent', 'grave'] }, path = '/?tag' }
         c = { after = 'a', when = { a = 'routine' }, path = '/?tag' }
         end = { function = 'a', after_any = ['b', 'c'], path = '/?tag' }",
    );
    assert_eq!(both_ways(&up.owner, "app/w", "grave\n"), "grave\n b a");
    assert_eq!(names(&up.owner, "direct"), ["a", "b", "end"]);
    assert_eq!(both_ways(&up.owner, "app/w?choose=routine", "urgent"), "urgent c a");
    assert_eq!(both_ways(&up.owner, "app/w", "neither"), "");
    up.owner.connect().post("/app/w", "neither").expect(204);
}

#[test]
fn a_map_keeps_the_order_of_its_list() {
    let up =
        deployed("max_concurrent = 3\n[workflow.w.step]\na = {}\nc = { after = 'a', map = true, path = '/?square' }");
    let list = |each: fn(u64) -> u64| serde_json::to_string(&Vec::from_iter((0..40).map(each))).unwrap();
    assert_eq!(both_ways(&up.owner, "app/w", &list(|it| it)), list(|it| it * it));
    assert_has!(up.owner.ok(&["verify", "receipt", "queued", "--allow-sim"]), "└─ item 39  code");
    assert_eq!(both_ways(&up.owner, "app/w", " [ ]\r\n"), "[]");
    let caller = up.owner.connect();
    assert_has!(caller.post("/app/w", "{}").expect(422), "step `c`: it is a map, and its input is no JSON list");
    assert_has!(caller.post("/app/w", "[1, true, 3]").expect(500), "step `c`: the function trapped");
    assert_has!(caller.post("/app/w", format!("[{}1]", "1,".repeat(10_000))).expect(413), "limit of 10000 items");
}

#[test]
fn a_step_that_fails_is_named_and_ends_its_siblings_and_its_run() {
    let up = deployed(
        "retries = 0
         [workflow.w]
         output = 'last'
         step.b = { path = '/?note=began,await=never' }
         step.c = {}
         step.last = { function = 'a', after = 'c', path = '/?add=last' }",
    );
    for (script, status, cause) in [
        ("trap", 500, "step `c`: the function trapped"),
        ("say=no_photo,status=415", 422, "step `c`: it answered 415 Unsupported Media Type: no_photo"),
        ("say=private,status=503", 500, "step `c`: it answered 503 Service Unavailable"),
    ] {
        let target = format!("app/w?await=began,{script}");
        let problem: serde_json::Value =
            serde_json::from_str(&up.owner.connect().get(&format!("/{target}")).expect(status)).unwrap();
        assert_eq!((&problem["detail"], &problem["step"]), (&cause.into(), &"c".into()));
        assert_eq!(up.server.metric("cloister_calls_running"), 0);
        forget(&up.owner, &["began"]);
        assert_has!(up.owner.fails(1, &["result", &up.owner.queue(&target, ""), "--wait", "--receipt", "r"]), cause);
        assert_has!(up.owner.ok(&["verify", "receipt", "r", "--allow-sim"]), "the function failed");
        eventually("the sibling ended", || up.server.metric("cloister_calls_running") == 0);
        forget(&up.owner, &["began"]);
    }
    assert_eq!(up.owner.value("default", "last"), "");
    assert!(!up.owner.ok(&["logs", "app"]).contains("ran past its limit"));
}

#[test]
fn a_stream_that_breaks_is_never_taken_for_whole_and_one_that_is_ignored_still_ends() {
    let probe =
        format!("[function.probe]\nsource = {:?}\n[function.relay]\nsource = {:?}\n", guest("probe"), guest("relay"));
    let up = deployed(&format!(
        "{probe}[workflow.held.step]\nprobe = {{}}\na = {{ after = 'probe', path = '/?length,add=saw' }}
         [workflow.through]\nsteps = ['probe', 'relay']
         [workflow.deaf.step]\nprobe = {{}}\na = {{ after = 'probe', path = '/?deaf' }}"
    ));
    let caller = up.owner.connect();
    assert_has!(caller.get("/app/held/trap-late").expect(500), "step `probe`");
    assert_eq!(caller.get("/app/held/produce?3").expect(200), "3145728 1");
    assert!(caller.get("/app/through/trap-late").body.is_none());
    assert_eq!(caller.get("/app/deaf/produce?8").expect(200), "a");
    // The last step's answer may have begun by then.
    let ignored = caller.get("/app/deaf/trap-late");
    assert!(ignored.body.is_none() || ignored.expect(500).contains("step `probe`"));
}

#[test]
fn an_answer_with_no_body_waits_for_the_whole_run_and_a_function_does_not_block_itself() {
    let up = deployed(
        "max_concurrent = 1
         [workflow]
         twice.steps = ['c', 'c']
         side = { output = 'a', step = { a.path = '/?pad=1000000,status=204', b.path = '/?sleep=300,trap' } }",
    );
    assert_eq!(up.owner.ok(&["call", "app/twice?pad=1000000"]).len(), 2_000_000);
    assert_has!(up.owner.connect().get("/app/side").expect(500), "step `b`");
}

#[test]
fn a_function_calls_those_that_it_lists_several_at_once_and_not_too_deep() {
    let up = deployed("calls = ['a', 'c']");
    let side_by_side = "app/c?call=a:note=x;await=y;tag+c:note=y;await=x;tag";
    assert_eq!(both_ways(&up.owner, side_by_side, "in"), "in a|in c");
    assert_has!(up.owner.ok(&["verify", "receipt", "direct", "--allow-sim"]), "─ calls a  code");
    assert_has!(up.owner.ok(&["call", "app/c?call=a:trap+a:say=well"]), "the function trapped\"}|well");
    assert_has!(up.owner.ok(&["call", "app/c?call=b:tag"]), "HttpRequestDenied");
    assert_has!(up.owner.ok(&["call", "app/a?call=c:tag"]), "HttpRequestDenied");
    assert_has!(up.owner.ok(&["call", "app/c?note=depth,call=c"]), "up to 8 deep");
    assert_eq!(up.owner.value("loose", "depth"), "9");
    let wide = up.owner.ok(&["call", &format!("app/c?call={}", ["a:sleep=2000;say=ran"; 33].join("+"))]);
    assert_eq!((wide.matches("ran").count(), wide.matches("ConnectionLimitReached").count()), (32, 1));
}

#[test]
fn a_bad_workflow_or_trigger_is_refused_by_name_and_the_running_version_stays() {
    let up = deployed("[workflow.w]\nsteps = ['a', 'b']");
    for (rest, cause) in [
        ("[workflow.w]\nsteps = ['a', 'scael']", "`w`: step `scael` runs `scael`, and there is no such function"),
        ("[workflow.w]\nsteps = []", "between 1 and 128 steps"),
        ("[workflow.w.step]\na.after = 'b'\nb.after = 'a'", "a cycle: `a` comes after `b` comes after `a`"),
        ("[workflow.w.step]\na.after = 'z'", "step `a` comes after `z`, and there is no such step"),
        ("[workflow.w.step]\na = {}\nb = {}", "it ends in both `a` and `b`"),
        ("[workflow.w.step]\na.aftr = 'b'", "the nearest known key is `after`"),
        ("[workflow.w.step]\na.path = 'x y'", "is no path"),
        ("[workflow.a]\nsteps = ['b']", "workflow `a`: a function has the same name"),
        ("calls = ['z']", "function `c` calls `z`"),
        ("[trigger.t]\ncall = 'a'\ncron = '61 * * * *'", "\"61 * * * *\" is not a schedule"),
        ("[trigger.t]\ncall = 'z'\ncron = '@daily'", "trigger `t`: there is no function or workflow `z`"),
        ("[trigger.t]\ncall = 'a'", "`t`: it needs either `cron`"),
        ("[queue]\nkeep = '7'", "is no time"),
    ] {
        assert_has!(up.owner.fails(2, &["deploy", App::with_steps(rest).dir()]), cause);
    }
    assert_eq!(up.owner.ok(&["call", "app/w?tag"]), " a b");
}
