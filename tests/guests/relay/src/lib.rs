//! Answers with its request's body, which passes through its own memory: piece by piece, or at `/whole` all at once.
//!
//! With `?BYTES` it makes up so many instead, and at `/count` it answers with how many it got.

use wasi::http::types::{Fields, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam};
use wasi::io::streams::OutputStream;

const PIECE: usize = 64 << 10;

struct Relay;
wasi::http::proxy::export!(Relay);

fn write(output: &OutputStream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match output.check_write().unwrap() as usize {
            0 => output.subscribe().block(),
            room => output.write(bytes.split_off(..room.min(bytes.len())).unwrap()).unwrap(),
        }
    }
}

impl wasi::exports::http::incoming_handler::Guest for Relay {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let (path, body) = (request.path_with_query().unwrap(), request.consume().unwrap());
        let input = body.stream().unwrap();
        let pieces = std::iter::from_fn(|| input.blocking_read(PIECE as u64).ok());
        let pieces: Box<dyn Iterator<Item = Vec<u8>>> = match path.split_once('?') {
            Some((_, bytes)) => {
                let bytes: usize = bytes.parse().unwrap();
                Box::new((0..bytes).step_by(PIECE).map(move |at| vec![1; PIECE.min(bytes - at)]))
            }
            None if path == "/whole" => Box::new(pieces.collect::<Vec<_>>().into_iter()),
            None if path == "/count" => {
                Box::new([pieces.map(|it| it.len()).sum::<usize>().to_string().into()].into_iter())
            }
            None => Box::new(pieces),
        };
        let response = OutgoingResponse::new(Fields::new());
        let answer = response.body().unwrap();
        ResponseOutparam::set(out, Ok(response));
        let output = answer.write().unwrap();
        pieces.for_each(|piece| write(&output, &piece));
        drop(output);
        OutgoingBody::finish(answer, None).unwrap();
    }
}
