//! Schedules and CloudEvents.

use std::collections::HashSet;

use cloister_tests::{App, Up, assert_has, eventually};
use serde_json::{Value, json};

#[test]
fn a_schedule_serves_each_time_once_and_ends_with_its_trigger() {
    let mut up = Up::start(&[]);
    up.owner.deploy(&App::with_steps(
        "internal = true\n[trigger.tick]\ncron = '* * * * * *'\ncall = 'c/at?add=n,describe'\ndata = 'due'",
    ));
    for least in [2, 5] {
        eventually("it was called", || up.owner.calls().len() >= least);
        up.server.stop();
        up.restart();
    }
    up.owner.deploy(&App::with_steps(""));
    let calls = up.owner.calls();
    let answers = calls.iter().map(|call| up.owner.ok(&["result", call["id"].as_str().unwrap(), "--wait"]));
    let answers: Vec<_> =
        answers.inspect(|it| assert!(it.starts_with("due ") && it.contains("POST /at"), "{it}")).collect();
    let times: HashSet<_> =
        answers.iter().map(|it| it.split_once("scheduled-time").unwrap().1.split('"').nth(2)).collect();
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!((times.len(), up.owner.value("default", "n")), (calls.len(), calls.len().to_string()));
    assert_eq!(calls[0]["trigger"], "tick");
}

#[test]
fn an_event_in_any_mode_queues_one_call_for_each_trigger_that_it_matches() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::with_steps(
        "[trigger]
         photos = { event = 'photo.*', call = 'a?describe' }
         scans = { event = 'photo.added', source = '/scanner é', call = 'b' }",
    ));
    let url = format!("{}/.cloister/v1/apps/app/events", up.server.url);
    let post = |headers: &[&str], body: &str| -> Value {
        let headers = headers.iter().flat_map(|header| ["-H", header]);
        serde_json::from_str(&up.owner.curl(&Vec::from_iter(headers.chain(["--data-binary", body, &url]))).ok())
            .unwrap()
    };
    let result =
        |queued: &Value| up.owner.ok(&["result", &format!("app.{}", queued["call"].as_str().unwrap()), "--wait"]);

    let binary = [
        "ce-specversion: 1.0",
        "ce-id: 1",
        "ce-source: /scanner%20%C3%A9",
        "ce-type: photo.added",
        "Content-Type: image/png",
    ];
    let queued = post(&binary, "pixels");
    assert_eq!((result(&queued[1]), post(&binary, "pixels")), ("pixels".into(), queued.clone()));
    assert_has!(result(&queued[0]), r#""content-type": "image/png""#);

    let event = |id, kind| json!({ "specversion": "1.0", "id": id, "source": "/scanner é", "type": kind, "size": 7, "data": { "a": 1 } });
    assert_eq!(
        post(&["Content-Type: Application/CloudEvents+JSON; charset=utf-8"], &event("1", "photo.added").to_string()),
        queued
    );
    let mut encoded = event("3", "photo.cut");
    (encoded["data"], encoded["data_base64"]) = (Value::Null, "Ynl0ZXM=".into());
    let batch = |events: Value| post(&["Content-Type: application/cloudevents-batch+json"], &events.to_string());
    let queued = batch(json!([event("2", "photo.gone"), event("4", "other"), encoded]));
    let [json, bytes] = [0, 1].map(|at| result(&queued[at]));
    assert!(
        json.starts_with(r#"{"a":1} POST"#) && json.contains(r#""ce-size": "7""#) && bytes.starts_with("bytes "),
        "{json}"
    );

    assert_has!(batch(json!([event("5", "photo.gone"), event("", "x")]))["detail"], "event 2: it has no `id`");
    assert_has!(post(&[], "no event")["detail"], "it has no `specversion`");
    assert_eq!(up.owner.calls().len(), 4);
    assert_has!(up.owner.curl(&["-iXOPTIONS", &url]).ok(), "webhook-allowed-origin: *");
}
