//! The Helm chart, against a real API server. No pod can run there, so the real program checks each pod's flags.

use std::process::Command;

use cloister_rig::{Process, port};
use cloister_tests::{Ran, User, assert_has, repository, skip};
use serde_json::Value;

struct Kubernetes {
    user: User,
    url: String,
    _servers: [Process; 2],
}

fn tool(name: &str) -> Command {
    Command::new(repository("target/peers-kubernetes/bin").join(name))
}

impl Kubernetes {
    fn start() -> Self {
        let (user, [clients, peers, api]) = (User::default(), [port(), port(), port()]);
        let ([store, peer], mut etcd) = ([clients, peers].map(|port| format!("http://127.0.0.1:{port}")), tool("etcd"));
        etcd.args([
            "--data-dir",
            &user.path("etcd"),
            "--listen-client-urls",
            &store,
            "--advertise-client-urls",
            &store,
        ]);
        etcd.args(["--listen-peer-urls", &peer]);

        let (key, mut server) = (user.write("key.pem", new_key()), tool("kube-apiserver"));
        server.args([
            "--etcd-servers",
            &store,
            "--cert-dir",
            &user.path("certificates"),
            "--secure-port",
            &api.to_string(),
        ]);
        server.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]);
        server.args(["--service-account-key-file", &key, "--service-account-signing-key-file", &key]);
        server.args(["--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=10.0.0.0/24"]);
        server.args([
            "--allow-privileged",
            "--token-auth-file",
            &user.write("tokens", "token,admin,1,system:masters\n"),
        ]);
        let start = |command, log| Process::start(command, user.path(log).as_ref()).unwrap();
        let (etcd, mut server, url) =
            (start(etcd, "etcd.log"), start(server, "api.log"), format!("https://127.0.0.1:{api}"));
        let is_ready = |_: &Process| kubectl(&user, &url, &["get", "namespace", "default"]).code == Some(0);
        server.wait_until("the API server answers", is_ready).unwrap();
        Self { user, url, _servers: [server, etcd] }
    }

    fn helm(&self, arguments: &[&str]) -> Ran {
        let mut helm = tool("helm");
        helm.args(["--kube-apiserver", &self.url, "--kube-token=token", "--kube-insecure-skip-tls-verify"]);
        Ran::of(helm.args(arguments).env("HOME", self.user.path("")).env("NO_PROXY", "127.0.0.1"), b"")
    }

    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&kubectl(&self.user, &self.url, &["get", what, "-o", "json"]).ok()).unwrap()
    }
}

fn new_key() -> String {
    let key = rcgen::KeyPair::generate().unwrap();
    let public = rcgen::PublicKeyData::subject_public_key_info(&key);
    pem::encode_many(&[pem::Pem::new("PRIVATE KEY", key.serialize_der()), pem::Pem::new("PUBLIC KEY", public)])
}

fn kubectl(user: &User, url: &str, arguments: &[&str]) -> Ran {
    let mut kubectl = tool("kubectl");
    kubectl.args(["--server", url, "--token=token", "--insecure-skip-tls-verify"]).args(arguments);
    Ran::of(kubectl.env("HOME", user.path("")).env("NO_PROXY", "127.0.0.1"), b"")
}

#[test]
fn the_chart_installs_into_a_real_api_server_and_the_program_takes_its_flags() {
    if !repository("target/peers-kubernetes/bin/kube-apiserver").exists() {
        return skip("Kubernetes is not installed; `cargo xtask test` installs it");
    }
    let (kubernetes, chart) = (Kubernetes::start(), repository("deploy/helm/cloister"));
    let (chart, nobody) = (chart.to_str().unwrap(), port());
    let settings =
        format!("image=cloister:test,nats.urls={{nats://127.0.0.1:{nobody}}},s3.url=s3://bucket,s3.secret=s3");
    let install =
        |more: &str| kubernetes.helm(&["upgrade", "--install", "c", chart, "--set", &settings, "--set", more]);
    assert_has!(install("lease=1s").stderr, "tee");

    let key = kubernetes.user.key();
    for (more, containers) in [
        (format!("tee=sim,admit={{{key}}},operator={key},restore.name=old,restore.s3=s3://old,keeper.era=1"), 1),
        ("tee=snp,runtimeClassName=kata-qemu-snp".into(), 2),
    ] {
        install(&more).ok();
        for (name, role) in
            [("statefulset/c-keeper", "keeper"), ("deployment/c-witness", "witness"), ("deployment/c-worker", "worker")]
        {
            let pod = &kubernetes.get(name)["spec"]["template"]["spec"];
            let (host, all) = (&pod["containers"][0], pod["containers"].as_array().unwrap());
            assert_eq!((all.len(), pod["runtimeClassName"].is_string()), (containers, containers == 2));
            assert!(
                ["startupProbe", "readinessProbe", "livenessProbe"]
                    .iter()
                    .all(|it| host[it]["httpGet"]["path"] == "/healthz")
            );
            assert!(all.iter().all(|container| container["resources"]["limits"]["memory"].is_string()));
            let apart = &pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0];
            assert_eq!(apart["topologyKey"] == "kubernetes.io/hostname", role != "worker");
            assert!(!kubernetes.get(&format!("poddisruptionbudget/c-{role}"))["spec"]["maxUnavailable"].is_null());

            // It gets as far as dialling NATS, which comes before it listens.
            let data = kubernetes.user.path(role);
            let flags = host["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
            let flags: Vec<_> = flags
                .map(|it| it.replace("$(POD_IP)", "127.0.0.1").replace("0.0.0.0", "127.0.0.1").replace("/data", &data))
                .collect();
            assert_has!(flags.join(" "), format!("--role={role}"));
            assert_has!(kubernetes.user.fails(2, &Vec::from_iter(flags.iter().map(String::as_str))), "no NATS answers");
        }
    }
    let scaling = kubernetes.get("horizontalpodautoscaler/c-worker")["spec"]["metrics"].to_string();
    ["cpu", "cloister_calls_running", "cloister_queue_depth"]
        .into_iter()
        .for_each(|metric| assert_has!(scaling, metric));
    kubernetes.helm(&["uninstall", "c"]).ok();
    assert_eq!(kubernetes.get("deployments")["items"], serde_json::json!([]));
}
