//! Intel's quoting enclave (the DCAP quote format) and provisioning certification service (API version 4).

use std::time::{Duration, UNIX_EPOCH};

use cloister_crypto::Digest;
use cloister_wire::roster::Platform;
use rcgen::{CustomExtension, KeyPair, PublicKeyData};
use serde_json::{Value, json};

use super::certificates::{Holder, der, named, p256, pem, sign};
use super::{DAY, Setup, lay_out};

const FMSPC: &str = "00A0B0C00000";
const PCK_SERIAL: u64 = 4;
const QE_SIGNER: [u8; 32] = [0x9e; 32];

pub struct Intel {
    root: Holder<KeyPair>,
    platform_ca: Holder<KeyPair>,
    tcb_signer: Holder<KeyPair>,
}

impl Intel {
    pub fn new() -> Self {
        let root = Holder::root(p256(), named("Root CA", 1, true));
        let platform_ca = root.issue(p256(), named("PCK Platform CA", 2, true));
        Self { platform_ca, tcb_signer: root.issue(p256(), named("TCB Signing", 3, false)), root }
    }

    pub fn root(&self) -> Digest {
        Digest::of(&self.root.der)
    }

    fn pck(&self, level: u8) -> Holder<KeyPair> {
        let entry = |arcs: &[u8], value: Vec<u8>| {
            der(0x30, &[der(6, &[b"\x2a\x86\x48\x86\xf8\x4d\x01\x0d\x01", arcs].concat()), value].concat())
        };
        let tcb = [entry(&[2, 17], der(2, &[1])), entry(&[2, 18], der(4, &[level; 16]))];
        let entries = [
            entry(&[1], der(4, &[1; 16])),
            entry(&[2], der(0x30, &tcb.concat())),
            entry(&[3], der(4, &[0; 2])),
            entry(&[4], der(4, &hex::decode(FMSPC).unwrap())),
            entry(&[5], der(0x0a, &[0])),
        ];
        let mut params = named("PCK", PCK_SERIAL, false);
        params.custom_extensions =
            vec![CustomExtension::from_oid_content(&[1, 2, 840, 113_741, 1, 13, 1], der(0x30, &entries.concat()))];
        self.platform_ca.issue(p256(), params)
    }

    /// Version 3 for SGX, and version 4 for TDX.
    pub fn quote(&self, platform: Platform, setup: &Setup, data: &[u8]) -> Vec<u8> {
        let (is_tdx, debug) = (platform == Platform::Tdx, u8::from(setup.debug));
        let vendor = hex::decode("939a7233f79c4ca9940a0db3957f0607").unwrap();
        let header = lay_out(48, &[(0, &[3 + u8::from(is_tdx), 0, 2, 0, 0x81 * u8::from(is_tdx)]), (12, &vendor)], &[]);
        let body = if is_tdx {
            let rtmrs = [[0xa0; 48], [0xa1; 48], [0xa2; 48], [0xa3; 48]].concat();
            lay_out(
                584,
                &[(120, &[debug, 0, 0, 0x10]), (136, &[setup.program; 48]), (328, &rtmrs), (520, data)],
                &setup.patch,
            )
        } else {
            lay_out(384, &[(48, &[5 | debug << 1]), (64, &[setup.program; 32]), (320, data)], &setup.patch)
        };

        let (key, pck, salt) = (p256(), self.pck(setup.level), [9; 32]);
        let point = &key.der_bytes()[1..];
        let enclave = lay_out(
            384,
            &[(128, &QE_SIGNER), (256, &[1, 0, 1, 0]), (320, &Digest::of(&[point, &salt].concat()).0)],
            &[],
        );
        let typed =
            |kind: u16, bytes: &[u8]| [&kind.to_le_bytes()[..], &(bytes.len() as u32).to_le_bytes(), bytes].concat();
        let chain = typed(5, pem(&[&pck.der, &self.platform_ca.der, &self.root.der]).as_bytes());
        let certification = [&enclave[..], &sign(&pck.key, &enclave), &[32, 0], &salt, &chain].concat();
        let signed = [header, body].concat();
        let proof =
            [sign(&key, &signed), point.into(), if is_tdx { typed(6, &certification) } else { certification }].concat();
        [signed, (proof.len() as u32).to_le_bytes().into(), proof].concat()
    }

    fn signed(&self, setup: &Setup, member: &str, mut value: Value) -> Vec<u8> {
        let date = |time| humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(time)).to_string();
        value["issueDate"] = date(setup.issued).into();
        value["nextUpdate"] = date(setup.issued + 30 * DAY).into();
        value["tcbEvaluationDataNumber"] = 1.into();
        // With spaces and line ends, which a client that encodes it again would lose.
        let text = format!("{value:#}");
        format!(r#"{{"{member}":{text},"signature":"{}"}}"#, hex::encode(sign(&self.tcb_signer.key, text.as_bytes())))
            .into()
    }

    /// The body, and the name and value of the header with its certificates.
    pub fn answer(&self, platform: Platform, setup: &Setup, target: &str) -> Option<(Vec<u8>, &'static str, String)> {
        let (is_tdx, date) = (platform == Platform::Tdx, "2020-01-01T00:00:00Z");
        let chain = |holder: &Holder<KeyPair>| pem(&[&holder.der, &self.root.der]);
        let own = target.strip_prefix(&format!("/{platform}/certification/v4/")).unwrap_or_default();
        if own == format!("tcb?fmspc={FMSPC}") {
            let level = |svn: u8, status: &str, advisories: &[&str]| {
                let tcb = json!({ "pcesvn": 1, "sgxtcbcomponents": vec![json!({ "svn": svn }); 16], "tdxtcbcomponents": vec![json!({ "svn": 0 }); 16] });
                json!({ "tcb": tcb, "tcbDate": date, "tcbStatus": status, "advisoryIDs": advisories })
            };
            let info = json!({
                "id": if is_tdx { "TDX" } else { "SGX" }, "version": 3, "fmspc": FMSPC, "pceId": "0000", "tcbType": 0,
                "tdxModule": { "mrsigner": "00".repeat(48), "attributes": "00".repeat(8), "attributesMask": "FF".repeat(8) },
                "tcbLevels": [
                    level(5, "UpToDate", &[]), level(4, "OutOfDate", &["SA-1"]), level(3, "OutOfDate", &["SA-1", "SA-2"]),
                    level(2, "Revoked", &[]),
                ],
            });
            return Some((self.signed(setup, "tcbInfo", info), "TCB-Info-Issuer-Chain", chain(&self.tcb_signer)));
        }
        if own == "qe/identity" {
            let identity = json!({
                "id": if is_tdx { "TD_QE" } else { "QE" }, "version": 2, "mrsigner": hex::encode(QE_SIGNER), "isvprodid": 1,
                "miscselect": "00000000", "miscselectMask": "FFFFFFFF", "attributes": "00".repeat(16), "attributesMask": "FF".repeat(16),
                "tcbLevels": [{ "tcb": { "isvsvn": 1 }, "tcbDate": date, "tcbStatus": "UpToDate" }],
            });
            return Some((
                self.signed(setup, "enclaveIdentity", identity),
                "SGX-Enclave-Identity-Issuer-Chain",
                chain(&self.tcb_signer),
            ));
        }
        match target.strip_prefix("/sgx/certification/v4/")? {
            "pckcrl?ca=platform&encoding=der" => {
                let list = self.platform_ca.revocation_list(setup, setup.revoked.then_some(PCK_SERIAL));
                Some((list, "SGX-PCK-CRL-Issuer-Chain", chain(&self.platform_ca)))
            }
            "rootcacrl" => Some((hex::encode(self.root.revocation_list(setup, None)).into(), "Request-ID", "1".into())),
            _ => None,
        }
    }
}
