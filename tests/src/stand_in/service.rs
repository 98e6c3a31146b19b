//! The vendors' services, on loopback.

use std::convert::Infallible;
use std::sync::Weak;

use bytes::Bytes;
use cloister_wire::roster::Platform;
use http::Response;
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::StandIn;

pub fn start(stand_in: Weak<StandIn>) -> String {
    let service = hyper::service::service_fn(move |request: http::Request<_>| {
        std::future::ready(Ok::<_, Infallible>(answer(&stand_in.upgrade().unwrap(), &request.uri().to_string())))
    });
    let serve = move |stream| {
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone())
    };
    format!("http://{}", crate::network::listen(serve))
}

fn answer(stand_in: &StandIn, target: &str) -> Response<Full<Bytes>> {
    stand_in.requests.lock().push(target.into());
    let (mut setup, response) = (stand_in.setup.lock(), Response::builder());
    let (response, body) = match (setup.failures.pop(), stand_in.platform) {
        (Some(status), _) => (response.status(status).header("Retry-After", "2"), Some(Vec::new())),
        (None, Platform::Snp) => (response, stand_in.amd.answer(&setup, target)),
        (None, platform) => match stand_in.intel.answer(platform, &setup, target) {
            Some((body, name, chain)) => {
                (response.header(name, utf8_percent_encode(&chain, NON_ALPHANUMERIC).to_string()), Some(body))
            }
            None => (response, None),
        },
    };
    if body.is_some() { response } else { response.status(404) }.body(body.unwrap_or_default().into()).unwrap()
}
