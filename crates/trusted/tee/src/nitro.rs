//! AWS Nitro Enclaves, through the Nitro Secure Module. It has no sealing key.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use cloister_wire::attestation::{Evidence, ReportData};
use cloister_wire::roster::Platform;
use serde::{Deserialize, Serialize};

use crate::{Device, Devices, Tee, bad};

pub struct Nitro(pub Arc<dyn Devices>);

#[derive(Serialize)]
enum Request {
    Attestation { user_data: Bytes, nonce: (), public_key: () },
}

#[derive(Deserialize)]
enum Response {
    Attestation { document: Bytes },
    Error(String),
}

impl Tee for Nitro {
    fn evidence(&self, data: &ReportData) -> io::Result<Evidence> {
        let (request, mut bytes) =
            (Request::Attestation { user_data: data.0.to_vec().into(), nonce: (), public_key: () }, Vec::new());
        ciborium::into_writer(&request, &mut bytes).map_err(io::Error::other)?;
        match ciborium::from_reader(&self.0.exchange(Device::Nsm, &bytes)?[..]).map_err(io::Error::other)? {
            Response::Attestation { document } => {
                Ok(Evidence { platform: Platform::Nitro, report: document, endorsements: [].into() })
            }
            Response::Error(code) => Err(bad(format!("the Nitro Secure Module refused: {code}"))),
        }
    }
}
