//! The example `photos`.

use std::fs;
use std::process::Command;

use cloister_tests::{App, Ran, Up, assert_has, guest, repository};

use crate::languages::PATIENT;

fn deployed() -> Up {
    let (up, read) = (Up::start(&PATIENT), |path| fs::read(repository("examples/photos").join(path)).unwrap());
    let mut app = App::with_manifest(str::from_utf8(&read("cloister.toml")).unwrap());
    for name in ["scale", "label", "record", "report"] {
        app = app.with_file(&format!("target/wasm32-wasip2/release/{name}.wasm"), fs::read(guest(name)).unwrap());
    }
    for path in [".build/model/model.safetensors", ".build/model/config.json"] {
        app = app.with_file(path, read(path));
    }
    up.owner.deploy(&app);
    up
}

#[test]
fn the_example_scales_and_labels_a_photo_and_refuses_what_is_none() {
    let up = deployed();
    let (caller, photo) = (up.owner.connect(), fs::read(repository("examples/photos/sample.jpg")).unwrap());
    let size = |path, photo: &[u8]| {
        let scaled = caller.post(path, photo.to_vec()).body.unwrap();
        // A baseline JPEG's frame header: marker, length, precision, height, width.
        let frame = &scaled[memchr::memmem::find(&scaled, b"\xff\xc0\x00\x11").unwrap()..];
        (u16::from_be_bytes([frame[7], frame[8]]), u16::from_be_bytes([frame[5], frame[6]]))
    };
    assert_eq!(size("/photos/scale", &photo), (224, 168));
    assert_eq!(size("/photos/scale?size=64", &photo), (64, 48));
    // As a phone that was held upright saves it: sideways, with an Exif tag that says so.
    let exif = b"\xff\xe1\x00\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    assert_eq!(size("/photos/scale", &[&photo[..2], exif, &photo[2..]].concat()), (168, 224));

    caller.post("/photos/scale", "text").expect(415);
    caller.post("/photos/scale", photo[..100].to_vec()).expect(422);
    caller.post("/photos/scale?size=0", photo.clone()).expect(400);

    let (report, data) =
        (caller.post("/photos/recognise", photo.clone()).expect(200), format!("@{}", up.owner.write("in", photo)));
    assert!(report.lines().count() == 6 && report.ends_with("so far: 1\n"), "{report}");
    let queued = up.owner.ok(&["result", &up.owner.queue("photos/recognise", &data), "--wait"]);
    assert_eq!(queued, report.replace("so far: 1", "so far: 2"));
    assert_has!(caller.post("/photos/recognise", "text").expect(422), "step `scale`: it answered 415");
    caller.post("/photos/record", "{}").expect(403);
}

#[test]
#[ignore = "installs PyTorch"]
fn its_labels_are_those_of_the_same_model_under_pytorch() {
    let (up, mut python) = (deployed(), Command::new(repository("target/peers-pytorch/bin/python")));
    let native = Ran::of(python.arg(repository("tests/native_labels.py")).arg(up.owner.path("")), b"").ok();
    let native: std::collections::BTreeMap<String, Vec<f64>> = serde_json::from_str(&native).unwrap();
    assert_eq!(native.len(), 4);
    for (name, expected) in native {
        // At this size `scale` changes nothing, so only the two ways of resizing differ.
        let report = up.owner.ok(&["call", "photos/recognise?size=4096", "--data", &format!("@{name}.png")]);
        let label = |line: &str| -> Option<(f64, usize)> {
            Some((
                line.split_once('%')?.0.trim().parse().ok()?,
                line.rsplit_once(' ')?.1.strip_suffix(')')?.parse().ok()?,
            ))
        };
        let labels: Vec<_> = report.lines().filter_map(label).collect();
        println!(
            "{name}: {:?}",
            Vec::from_iter(labels.iter().map(|(ours, class)| (class, ours, 100.0 * expected[*class])))
        );
        assert!(expected.iter().all(|other| *other <= expected[labels[0].1]), "{name}: {report}");
        assert!(labels.iter().all(|(ours, class)| (ours - 100.0 * expected[*class]).abs() < 3.0), "{name}: {report}");
    }
}
