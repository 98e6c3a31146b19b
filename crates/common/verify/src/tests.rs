//! Each test builds honest evidence, shows that it passes, and then corrupts one thing.

use bytes::Bytes;
use cloister_crypto::{Digest, Hasher, SecretKey, SigningKey, WriterId, merkle};
use cloister_wire::attestation::*;
use cloister_wire::manifest::Version;
use cloister_wire::receipt::*;
use cloister_wire::roster::*;
use cloister_wire::{Format, Signed};

use crate::{Expected, Policy, Refusal};

const NONCE: Nonce = Nonce([1; 32]);
const BINDING: Binding = Binding([2; 32]);

fn key(seed: u8) -> SigningKey {
    SigningKey::from_seed(&SecretKey::from_bytes([seed; 32]))
}

fn measurement(byte: u8) -> Measurement {
    Measurement(vec![byte; 32])
}

fn allow_sim() -> Policy {
    Policy { allow_sim: true, ..Policy::default() }
}

fn genesis() -> Genesis {
    Genesis { key: key(1).public(), roster: Roster::sim(None) }
}

fn session() -> Subject {
    Subject::Session { nonce: NONCE, binding: BINDING, ca: Bytes::from_static(b"ca"), next_ca: None }
}

fn attest(genesis: Genesis, subject: Subject, cluster: &SigningKey, platform: &SigningKey) -> Attestation {
    let statement = Signed::new(&Statement { genesis, subject }, cluster);
    let report = Signed::new(&SimReport { measurement: measurement(7), data: ReportData::of(&statement) }, platform);
    let evidence = Evidence { platform: Platform::Sim, report: report.encode().into(), endorsements: [].into() };
    Attestation { statement, evidence }
}

fn honest(subject: Subject) -> Attestation {
    attest(genesis(), subject, &key(1), &SimReport::key())
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, Refusal>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn policy_must_name_sim_and_match_what_it_pins() {
    let appraise = |policy: Policy| policy.appraise_session(&honest(session()), NONCE, BINDING, 0);
    let exact = Policy {
        allow_sim: true,
        measurements: vec![measurement(7)],
        cluster: Some(genesis().id()),
        ..Policy::default()
    };
    assert_eq!(appraise(exact.clone()).unwrap().ca, &b"ca"[..]);
    refused(appraise(Policy::default()), "protects nothing");
    refused(appraise(Policy { allow_sim: false, ..exact.clone() }), "protects nothing");
    refused(appraise(Policy { measurements: vec![measurement(8)], ..exact.clone() }), &measurement(7).to_string());
    refused(appraise(Policy { cluster: Some(ClusterId([0; 32])), ..exact }), "another cluster");
}

#[test]
fn evidence_holds_for_one_challenge_on_one_connection() {
    let answer = honest(session());
    assert!(allow_sim().appraise_session(&answer, NONCE, BINDING, 0).is_ok());
    refused(allow_sim().appraise_session(&answer, Nonce([9; 32]), BINDING, 0), "replayed");
    refused(allow_sim().appraise_session(&answer, NONCE, Binding([9; 32]), 0), "another TLS connection");
}

#[test]
fn each_corrupted_field_of_an_attestation_is_refused() {
    let with_roster = |change: fn(&mut Roster)| {
        let mut genesis = genesis();
        change(&mut genesis.roster);
        attest(genesis, session(), &key(1), &SimReport::key())
    };
    let receipts = honest(Subject::Receipts { key: key(2).public(), node: WriterId([0; 32]) });
    let mut relabelled = honest(session());
    relabelled.evidence.platform = Platform::Snp;
    let widen = |roster: &mut Roster| {
        roster.members.push(Member {
            cpu: None,
            since: None,
            platform: Platform::Tdx,
            measurement: Some(measurement(9)),
            ..roster.members[0].clone()
        });
    };
    for (answer, words) in [
        (attest(genesis(), session(), &key(9), &SimReport::key()), "not signed by the cluster"),
        (attest(genesis(), session(), &key(1), &key(9)), "not signed by the `sim` key"),
        (Attestation { evidence: receipts.evidence.clone(), ..honest(session()) }, "another statement"),
        (receipts, "not about a connection"),
        (relabelled, "SNP report"),
        (with_roster(widen), "admits a node that you have not trusted"),
        (with_roster(|roster| roster.members[0].measurement = Some(measurement(8))), "not on its cluster's roster"),
        (with_roster(|roster| roster.members[0].roles = vec![Role::Witness]), "not on its cluster's roster"),
    ] {
        refused(allow_sim().appraise_session(&answer, NONCE, BINDING, 0), words);
    }
    assert!(allow_sim().appraise_session(&with_roster(|_| ()), NONCE, BINDING, 0).is_ok());
}

fn hashed(bytes: &[u8]) -> Option<Hasher> {
    let mut hasher = Hasher::default();
    hasher.update(bytes);
    Some(hasher)
}

fn receipt() -> Receipt {
    let salt = Salt([3; 32]);
    let stream =
        |part, bytes: &[u8]| Stream { bytes: 3, whole: true, commitment: salt.commit(part, Digest::of(bytes)) };
    let claims = Claims {
        plugins: Vec::new(),
        earlier_calls: None,
        workflow: false,
        queued: false,
        repeated: false,
        steps: Vec::new(),
        read: None,
        wrote: None,
        call: CallId([4; 16]).digest(),
        app: "photos".parse().unwrap(),
        owner: key(5).public(),
        version: Version([6; 32]),
        function: "scale".parse().unwrap(),
        code: Digest([7; 32]),
        method: "POST".into(),
        path: salt.commit(Part::Path, Digest::of(b"/x")),
        status: 200,
        outcome: Outcome::Completed,
        input: stream(Part::Input, b"ask"),
        output: stream(Part::Output, b"say"),
        usage: Usage::default(),
        time_ms: 1,
    }
    .encode();
    let tree = merkle::Tree::new([b"before", &claims[..], b"after"].map(merkle::leaf).into());
    let batch = Batch { root: tree.root(), size: 3 };
    let attestation = honest(Subject::Receipts { key: key(2).public(), node: WriterId([8; 32]) });
    let opening = Some(Opening { salt, path: "/x".into(), steps: None });
    let inclusion = Inclusion { attestation, claims: claims.into(), index: 1, path: tree.path(1), opening };
    Receipt { batch, signature: batch.sign(&key(2)), inclusion }
}

#[test]
fn receipt_binds_its_owner_input_and_output() {
    let verify = |owner, input, output| {
        let expected = Expected {
            owner: Some(key(owner).public()),
            input: hashed(input),
            output: hashed(output),
            ..Expected::default()
        };
        allow_sim().verify_receipt(&receipt(), expected)
    };
    assert_eq!(verify(5, b"ask", b"say").unwrap().path.as_deref(), Some("/x"));
    refused(verify(6, b"ask", b"say"), "another owner");
    refused(verify(5, b"asp", b"say"), "the input is not");
    refused(verify(5, b"ask", b"says"), "the output is not");
    refused(verify(5, b"say", b"ask"), "the input is not");
}

#[test]
fn redacted_receipt_verifies_but_opens_nothing() {
    let mut receipt = receipt();
    receipt.inclusion.opening = None;
    assert_eq!(allow_sim().verify_receipt(&receipt, Expected::default()).unwrap().path, None);
    refused(
        allow_sim().verify_receipt(&receipt, Expected { input: hashed(b"ask"), ..Expected::default() }),
        "redacted",
    );
}

#[test]
fn batch_signed_by_an_unattested_key_is_refused() {
    let mut receipt = receipt();
    assert!(allow_sim().verify_receipt(&receipt, Expected::default()).is_ok());
    receipt.signature = receipt.batch.sign(&key(9));
    refused(allow_sim().verify_receipt(&receipt, Expected::default()), "signature on the receipt");
}

#[test]
fn no_byte_of_a_receipt_can_be_changed_or_cut() {
    let verify = |bytes: &[u8]| allow_sim().verify_receipt(&Receipt::decode(bytes)?, Expected::default());
    let bytes = receipt().encode();
    assert!(verify(&bytes).is_ok());
    for at in 0..bytes.len() {
        for mask in [0x01, 0x20, 0x80] {
            let mut changed = bytes.clone();
            changed[at] ^= mask;
            assert!(verify(&changed).is_err(), "byte {at}, mask {mask:#x}");
        }
        assert!(verify(&bytes[..at]).is_err(), "length {at}");
    }
}
