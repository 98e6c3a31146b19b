//! P7: a function reaches only the secrets, files and hosts that its manifest lists.

use cloister_tests::network::{Site, Wiretap};
use cloister_tests::{App, Up, assert_has, guest};

#[test]
fn a_secret_reaches_only_the_functions_that_list_it() {
    let up = Up::start(&[]);
    let unlisted = format!("[function.unlisted]\nsource = {:?}", guest("probe"));
    up.owner.deploy(&App::new("app", "probe", &format!("secrets = ['key']\nconfig = {{ size = '1' }}\n{unlisted}")));
    up.owner.deploy(&App::new("other", "probe", "secrets = ['key']"));
    up.owner.pipe("listed\r\n", &["secret", "set", "app", "key"]).ok();
    up.owner.pipe("unlisted", &["secret", "set", "app", "spare"]).ok();

    let caller = up.owner.connect();
    assert_eq!(caller.get("/app/main/config").expect(200), r#"[("key", "listed"), ("size", "1")]"#);
    for path in ["/app/main/setting?spare", "/app/unlisted/setting?key", "/other/main/setting?key"] {
        assert_eq!(caller.get(path).expect(200), "None");
    }
    up.owner.pipe("replaced", &["secret", "set", "app", "key"]).ok();
    assert_eq!(caller.get("/app/main/setting?key").expect(200), r#"Some("replaced")"#);
}

#[test]
fn a_function_sees_its_own_files_and_environment_and_nothing_of_the_machine() {
    let up = Up::start(&[]);
    let app = App::new("app", "probe", "files = { '/model' = 'model' }\nenv = { A = 'b' }\nargs = ['--brief']");
    up.owner.deploy(&app.with_file("model/deep/weights", "1 2 3"));
    let caller = up.owner.connect();
    assert_eq!(caller.get("/app/main/env").expect(200), r#"["main", "--brief"] [("A", "b")]"#);
    assert_eq!(caller.get("/app/main/read?/model/deep/../deep/weights").expect(200), r#"Ok("1 2 3")"#);

    let outside = up.owner.write("outside", "the host's");
    for path in [&outside, "/etc/passwd", "/model/../cloister.toml", "/model/../../etc/passwd", "/tmp/../etc/passwd"] {
        assert!(caller.get(&format!("/app/main/read?{path}")).expect(200).starts_with("Err("), "{path}");
    }
    for path in ["/model/deep/weights", "/model/new", &outside] {
        assert!(caller.post(&format!("/app/main/write?{path}"), "x").expect(200).starts_with("Err("), "{path}");
    }
    assert_eq!(caller.post("/app/main/write?/tmp/cloister-scratch", "x").expect(200), "Ok(())");
    assert!(!std::path::Path::new("/tmp/cloister-scratch").exists());
}

#[test]
fn egress_goes_only_to_listed_origins_that_prove_who_they_are() {
    let (up, site, impostor) = (Up::start(&[]), Site::echo(), Site::echo());
    let (listed, unlisted) = (Wiretap::before(site.address), Wiretap::before(site.address));
    let caller = up.owner.connect();
    for function in ["probe", "service3"] {
        let settings = format!("egress = ['{}']\negress_roots = ['ca.pem']", listed.url());
        up.owner.deploy(&App::new("app", function, &settings).with_file("ca.pem", &site.ca));
        let fetch = |url: &str| caller.post(&format!("/app/main/fetch?{url}/path"), "private").expect(200);

        listed.lead_to(site.address);
        assert_eq!(fetch(&listed.url()), "200 private");
        assert_has!(fetch(&unlisted.url()), "HttpRequestDenied");
        assert_has!(fetch(&format!("http://{}", listed.address)), "HttpRequestDenied");
        assert_has!(fetch(&format!("https://localhost:{}", listed.address.port())), "HttpRequestDenied");
        assert_has!(fetch(&up.server.url), "HttpRequestDenied");
        listed.lead_to(impostor.address);
        assert_has!(fetch(&listed.url()), "TlsCertificateError");
    }
    assert_eq!((site.requests().len(), impostor.requests().len(), unlisted.recorded().len()), (2, 0, 0));
    assert_has!(up.owner.ok(&["logs", "app"]), unlisted.url());
}

#[test]
fn without_roots_of_its_own_a_function_trusts_no_private_ca_and_opens_no_socket() {
    let (up, site) = (Up::start(&[]), Site::echo());
    let tap = Wiretap::before(site.address);
    up.owner.deploy(&App::new("app", "probe", &format!("egress = ['{}']", tap.url())));
    let caller = up.owner.connect();
    assert_eq!(caller.get(&format!("/app/main/socket?{}", tap.address)).expect(200), "Err(PermissionDenied)");
    assert!(tap.recorded().is_empty());
    assert_has!(caller.post(&format!("/app/main/fetch?{}", tap.url()), "").expect(200), "TlsCertificateError");
}
