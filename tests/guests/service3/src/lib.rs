//! A handler against `wasi:http` 0.3.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use wasip3::http::types::{ErrorCode, Request, Response};
use wasip3::http_compat::{
    http_from_wasi_request, http_from_wasi_response, http_into_wasi_request, http_into_wasi_response,
};

struct Service;
wasip3::http::service::export!(Service);

impl wasip3::exports::http::handler::Guest for Service {
    async fn handle(request: Request) -> Result<Response, ErrorCode> {
        let (head, body) = http_from_wasi_request(request)?.into_parts();
        let text = match head.uri.path() {
            "/echo" => return http_into_wasi_response(http::Response::new(body)),
            "/spin" => loop {
                std::hint::black_box(());
            },
            "/trap" => panic!("as asked"),
            "/fetch" => {
                let outgoing = http::Request::post(head.uri.query().unwrap()).body(body).unwrap();
                match wasip3::http::client::send(http_into_wasi_request(outgoing)?).await {
                    Ok(answer) => {
                        let (head, body) = http_from_wasi_response(answer)?.into_parts();
                        format!(
                            "{} {}",
                            head.status.as_u16(),
                            String::from_utf8_lossy(&body.collect().await?.to_bytes())
                        )
                    }
                    Err(cause) => format!("failed: {cause:?}"),
                }
            }
            path => format!("{} {path}", head.method),
        };
        http_into_wasi_response(http::Response::new(Full::new(Bytes::from(text))))
    }
}
