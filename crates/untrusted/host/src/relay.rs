//! Carries the connections of a node that has no network. All of them are TLS that ends in the node.

use std::io;
use std::time::Duration;

use cloister_link::net::{self, CALLER_PORT, Channels, EGRESS_PORT, Listener, Stream};
use cloister_wire::limits;
use tokio::task::JoinSet;

pub fn start(callers: Listener, channels: &Channels, tasks: &mut JoinSet<()>) -> io::Result<()> {
    tasks.spawn(carry(channels.listen(EGRESS_PORT)?, |mut node| async move {
        let outside = net::dial(&net::wanted_origin(&mut node).await?).await?;
        Ok((node, outside))
    }));
    let channels = channels.clone();
    tasks.spawn(carry(callers, move |caller| {
        let channels = channels.clone();
        async move { Ok((caller, channels.connect(CALLER_PORT).await?)) }
    }));
    Ok(())
}

/// Copies between the two streams that `pair` makes of each connection.
async fn carry<F>(listener: Listener, pair: impl Fn(Stream) -> F)
where
    F: Future<Output = io::Result<(Stream, Stream)>> + Send + 'static,
{
    let mut connections = JoinSet::<io::Result<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < limits::CONNECTIONS {
            let paired = tokio::time::timeout(limits::IDLE_TIME, pair(stream));
            connections.spawn(async {
                let (mut near, mut far) = paired.await??;
                tokio::io::copy_bidirectional(&mut near, &mut far).await
            });
        }
    }
}
