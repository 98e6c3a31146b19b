//! The caller's end of the network shield: carries each connection on loopback to a service, as one call.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cloister_client::{Callee, Client, Error, Kind, Result, Target, body, check_answer};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use crate::carriers::Carriers;
use crate::output::complain;
use crate::relay::accept;

const CHUNK: usize = 64 << 10;
/// Local connections that share one to the cluster.
const SHARING: usize = 64;
/// How often it learns what the service has made durable. A rollback of anything older is noticed.
const MARK_EVERY: Duration = Duration::from_secs(1);

pub async fn serve(listener: TcpListener, client: Arc<Client>, target: Target) -> Infallible {
    let carriers = Carriers::new(client, SHARING, true);
    loop {
        tokio::spawn(carry(accept(&listener).await, carriers.clone(), target.clone()));
    }
}

async fn carry(stream: TcpStream, carriers: Arc<Carriers>, target: Target) {
    let (from_local, mut to_local) = stream.into_split();
    let (client, failure, was_reset) = (&carriers.client, CancellationToken::new(), Arc::new(AtomicBool::new(false)));
    let exchange = async {
        let (carrier, open) = carriers.board(&target.app).await?;
        let mut callee = Callee { app: target.app.clone(), owner: None, open: Some(open) };
        let request =
            Request::post(target.path).body(body::streamed(upload(from_local, failure.clone(), was_reset.clone())));
        let answer =
            check_answer(client.call(&mut callee, request.map_err(Error::usage)?, |_, _| Ok(())).await?).await?;
        let Some((connection, _)) = &callee.open else { return Ok(()) };
        let keep_marks = async {
            // One at a time does it for all that share the connection.
            let _turn = carrier.turn.lock().await;
            loop {
                tokio::time::sleep(MARK_EVERY).await;
                connection.renew_marks(&target.app).await?;
            }
        };
        tokio::select! {
            passed = pass(answer.into_body(), &mut to_local) => passed?,
            failed = keep_marks => return failed,
        }
        connection.renew_marks(&target.app).await
    };
    if let Err(error) = exchange.await {
        // A program that has reset its own connection knows.
        if error.kind == Kind::Trust || !was_reset.load(Relaxed) {
            complain(&error);
        }
        // Or its program would take the end for the service's.
        let _ = to_local.as_ref().set_zero_linger();
        to_local.forget();
        failure.cancel();
    }
}

/// Breaks off at `failure`. The local socket stays open for as long as the request has this half of it.
fn upload(
    from_local: OwnedReadHalf,
    failure: CancellationToken,
    was_reset: Arc<AtomicBool>,
) -> impl Stream<Item = io::Result<Bytes>> {
    let chunks = ReaderStream::with_capacity(from_local, CHUNK).inspect_err(move |_| was_reset.store(true, Relaxed));
    let chunks = chunks.take_until(failure.clone().cancelled_owned());
    let last = move || failure.is_cancelled().then(|| Err(io::ErrorKind::ConnectionAborted.into()));
    chunks.chain(stream::iter(std::iter::once_with(last).flatten()))
}

/// That the local program has gone is no error.
async fn pass(answer: Incoming, to_local: &mut OwnedWriteHalf) -> Result<()> {
    let mut chunks = answer.into_data_stream();
    while let Some(chunk) = chunks.try_next().await.map_err(Error::broken)? {
        if to_local.write_all(&chunk).await.is_err() {
            break;
        }
    }
    let _ = to_local.shutdown().await;
    Ok(())
}
