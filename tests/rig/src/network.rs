//! Relays in front of each port, which can cut some processes off from all others.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, RwLock, Weak};
use std::thread::{sleep, spawn};
use std::time::Duration;

use anyhow::Result;

use crate::port;

const LOOK_EVERY: Duration = Duration::from_millis(10);

/// The processes that are cut off, and the ports at which they listen.
type Cut = RwLock<(Vec<u32>, Vec<u16>)>;

/// With the default, there are no relays.
#[derive(Clone, Default)]
pub struct Network(Option<Arc<Cut>>);

impl Network {
    /// One that can be partitioned.
    pub fn with_relays() -> Self {
        Self(Some(Arc::default()))
    }

    /// The port that others should dial to reach `target`.
    pub fn front(&self, target: u16) -> Result<u16> {
        let Some(cut) = self.0.as_ref().map(Arc::downgrade) else { return Ok(target) };
        let (front, listener) = (port(), |port| TcpListener::bind(("127.0.0.1", port)));
        let listener = listener(front)?;
        listener.set_nonblocking(true)?;
        spawn(move || {
            while cut.strong_count() > 0 {
                match listener.accept() {
                    Ok((near, _)) => drop(relay(near, [front, target], &cut)),
                    Err(_) => sleep(LOOK_EVERY),
                }
            }
        });
        Ok(front)
    }

    /// From now on nothing passes from those processes or to those ports. Nothing is lost or refused: it only waits.
    pub fn cut(&self, pids: Vec<u32>, ports: Vec<u16>) {
        self.0.iter().flat_map(|cut| cut.write()).for_each(|mut cut| *cut = (pids.clone(), ports.clone()));
    }

    /// Lets everything pass again.
    pub fn heal(&self) {
        self.cut(Vec::new(), Vec::new());
    }
}

fn relay(near: TcpStream, [front, target]: [u16; 2], cut: &Weak<Cut>) -> Result<()> {
    let (far, from) = (TcpStream::connect(("127.0.0.1", target))?, near.peer_addr()?.port());
    for (mut source, mut sink) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
        let (cut, mut buffer, mut known) = (cut.clone(), vec![0; 64 << 10], (Vec::new(), false));
        sink.set_nodelay(true)?;
        let mut is_cut = move || {
            let (pids, ports) = cut.upgrade()?.read().ok()?.clone();
            if known.0 != pids {
                known = (pids.clone(), pids.iter().any(|pid| has_dialled(*pid, from, front)));
            }
            Some(known.1 || ports.contains(&target))
        };
        spawn(move || {
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                while is_cut() == Some(true) {
                    sleep(LOOK_EVERY);
                }
                if sink.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            sink.shutdown(Shutdown::Both)
        });
    }
    Ok(())
}

/// Whether a process has the socket that goes from one port of loopback to another.
fn has_dialled(pid: u32, from: u16, to: u16) -> bool {
    let (sockets, ends) =
        (fs::read_to_string("/proc/net/tcp").unwrap_or_default(), format!(":{from:04X} 0100007F:{to:04X}"));
    let inode = sockets.lines().find(|line| line.contains(&ends)).and_then(|line| line.split_whitespace().nth(9));
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let socket = format!("socket:[{}]", inode.unwrap_or_default());
    open.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|link| link.as_os_str() == &*socket)
}
