//! Sets up a network card, through rtnetlink(7).

use std::io;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, recv, send, socket};

use crate::dhcp::Lease;

const SET_LINK: u16 = 19;
const NEW_ADDRESS: u16 = 20;
const NEW_ROUTE: u16 = 24;
/// A request that is acknowledged, and that creates or replaces.
const FLAGS: u16 = 0x1 | 0x4 | 0x400 | 0x100;
const INET: u8 = 2;

pub fn bring_up(card: u32, mtu: Option<u16>) -> io::Result<()> {
    const UP: u32 = 1;
    const MTU: u16 = 4;
    let attributes = mtu.map(|mtu| (MTU, u32::from(mtu).to_ne_bytes()));
    ask(SET_LINK, [0, card, UP, UP].map(u32::to_ne_bytes).as_flattened(), attributes.as_slice())
}

pub fn configure(card: u32, lease: &Lease) -> io::Result<()> {
    const LOCAL: u16 = 2;
    const DEVICE: u16 = 4;
    const GATEWAY: u16 = 5;
    // Some clouds lease a single address, so the router is declared to be on the link.
    const ON_LINK: u32 = 4;
    // The main table, set at boot, for the whole network, unicast.
    const DEFAULT_ROUTE: [u8; 8] = [INET, 0, 0, 0, 254, 3, 0, 1];

    // A card that cannot take the size keeps its own.
    let _ = bring_up(card, lease.mtu);
    ask(NEW_ADDRESS, &[[INET, lease.prefix, 0, 0], card.to_ne_bytes()].concat(), &[(LOCAL, lease.address.octets())])?;
    let Some(router) = lease.router else { return Ok(()) };
    let route = [&DEFAULT_ROUTE[..], &ON_LINK.to_ne_bytes()].concat();
    ask(NEW_ROUTE, &route, &[(GATEWAY, router.octets()), (DEVICE, card.to_ne_bytes())])
}

fn ask(kind: u16, body: &[u8], attributes: &[(u16, [u8; 4])]) -> io::Result<()> {
    let length = (16 + body.len() + 8 * attributes.len()) as u32;
    let mut message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &FLAGS.to_ne_bytes(), &[0; 8], body].concat();
    for (kind, value) in attributes {
        message.extend([&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat());
    }
    let (socket, mut reply) = (socket(AddressFamily::NETLINK, SocketType::RAW, None)?, [0; 256]);
    send(&socket, &message, SendFlags::empty())?;
    recv(&socket, &mut reply, RecvFlags::empty())?;
    match i32::from_ne_bytes([reply[16], reply[17], reply[18], reply[19]]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
