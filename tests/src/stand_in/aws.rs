//! The Nitro Secure Module, and its attestation documents.

use ciborium::{Value, cbor};
use cloister_crypto::Digest;
use coset::iana::Algorithm;
use coset::{CborSerializable, CoseSign1Builder, HeaderBuilder};
use rcgen::KeyPair;

use super::certificates::{Holder, named, p384, sign, valid};
use super::{Setup, now};

pub struct Aws {
    root: Holder<KeyPair>,
    instance: Holder<KeyPair>,
}

pub fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

impl Aws {
    pub fn new() -> Self {
        let root = Holder::root(p384(), named("root", 1, true));
        Self { instance: root.issue(p384(), named("instance", 2, true)), root }
    }

    pub fn root(&self) -> Digest {
        Digest::of(&self.root.der)
    }

    pub fn document(&self, setup: &Setup, data: &[u8]) -> Vec<u8> {
        // A little ahead of the verifier's clock, as a certificate that is issued on demand may be.
        let time = now() + 20;
        let enclave = self.instance.issue(p384(), valid(named("enclave", 3, false), time, time + 3 * 3600));
        let pcr = |index: u8| if index < 3 && !setup.debug { setup.program + index } else { 0 };
        let pcrs = Value::Map((0..16).map(|index| (index.into(), Value::Bytes(vec![pcr(index); 48]))).collect());
        let bytes = |bytes: &[u8]| Value::Bytes(bytes.into());
        let document = cbor!({
            "module_id" => "stand-in", "digest" => "SHA384", "timestamp" => time * 1000, "pcrs" => pcrs,
            "certificate" => bytes(&enclave.der), "cabundle" => [bytes(&self.root.der), bytes(&self.instance.der)],
            "public_key" => null, "user_data" => bytes(data), "nonce" => null,
        });
        let cose = CoseSign1Builder::new().protected(HeaderBuilder::new().algorithm(Algorithm::ES384).build());
        cose.payload(encode(&document.unwrap()))
            .create_signature(b"", |data| sign(&enclave.key, data))
            .build()
            .to_vec()
            .unwrap()
    }
}
