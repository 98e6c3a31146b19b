//! Gets one lease (RFC 2131). It is never renewed, since QEMU and the clouds give a VM its address for life.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

const COOKIE: [u8; 4] = [99, 130, 83, 99];
const OPTIONS_AT: usize = 236;
const MASK: u8 = 1;
const ROUTER: u8 = 3;
const RESOLVER: u8 = 6;
const MTU: u8 = 26;
const REQUESTED: u8 = 50;
const KIND: u8 = 53;
const SERVER: u8 = 54;
const WANTED: u8 = 55;
const END: u8 = 255;
/// Each request's kind, and that of the reply to it: discover and offer, request and acknowledge.
const DISCOVER: [u8; 2] = [1, 2];
const REQUEST: [u8; 2] = [3, 5];

#[derive(Debug, PartialEq)]
pub struct Lease {
    pub address: Ipv4Addr,
    pub prefix: u8,
    pub router: Option<Ipv4Addr>,
    pub resolver: Option<Ipv4Addr>,
    pub mtu: Option<u16>,
    server: Ipv4Addr,
}

pub fn acquire(card: &[u8], hardware: [u8; 6]) -> io::Result<Lease> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.bind_device(Some(card))?;
    socket.set_broadcast(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(2)))?;
    socket.bind(&SocketAddr::from(([0; 4], 68)).into())?;
    let socket = UdpSocket::from(socket);
    let exchange = |[kind, reply]: [u8; 2], options: &[u8]| {
        socket.send_to(&request(hardware, kind, options), (Ipv4Addr::BROADCAST, 67))?;
        let mut packet = [0; 1500];
        let length = socket.recv(&mut packet)?;
        read(&packet[..length], hardware, reply).ok_or(io::Error::from(io::ErrorKind::InvalidData))
    };
    let offer = exchange(DISCOVER, &[])?;
    exchange(REQUEST, &[&[REQUESTED, 4][..], &offer.address.octets(), &[SERVER, 4], &offer.server.octets()].concat())
}

fn request(hardware: [u8; 6], kind: u8, options: &[u8]) -> Vec<u8> {
    // A request over Ethernet, numbered after the card, whose reply is to be broadcast.
    let mut packet = [&[1, 1, 6, 0], &hardware[2..], &[0, 0, 0x80, 0], &[0; 16], &hardware].concat();
    packet.resize(OPTIONS_AT, 0);
    packet.extend([&COOKIE, &[KIND, 1, kind, WANTED, 4, MASK, ROUTER, RESOLVER, MTU][..], options, &[END]].concat());
    packet.resize(packet.len().max(300), 0);
    packet
}

fn read(packet: &[u8], hardware: [u8; 6], kind: u8) -> Option<Lease> {
    let options = packet.get(OPTIONS_AT..)?.strip_prefix(&COOKIE)?;
    let option = |wanted: u8| {
        let mut rest = options;
        loop {
            match *rest.split_off_first()? {
                0 => {}
                END => return None,
                code => {
                    let length = *rest.split_off_first()?;
                    let value = rest.split_off(..usize::from(length))?;
                    if code == wanted {
                        return Some(value);
                    }
                }
            }
        }
    };
    let address = |code| option(code)?.first_chunk::<4>().map(|octets| Ipv4Addr::from(*octets));
    (packet[0] == 2 && packet[28..34] == hardware && option(KIND)? == [kind]).then_some(Lease {
        address: Ipv4Addr::from(*packet[16..].first_chunk::<4>()?),
        prefix: address(MASK).map_or(32, |mask| mask.to_bits().leading_ones() as u8),
        router: address(ROUTER),
        resolver: address(RESOLVER),
        mtu: option(MTU).and_then(<[u8]>::first_chunk).map(|mtu| u16::from_be_bytes(*mtu)),
        server: address(SERVER)?,
    })
}

#[test]
fn only_a_whole_reply_for_this_card_is_a_lease() {
    let options = [0, MASK, 4, 255, 255, 255, 0, MTU, 2, 5, 180, SERVER, 4, 10, 0, 2, 2];
    let mut reply = request([7; 6], 5, &options);
    reply[0] = 2;
    reply[16..20].copy_from_slice(&[10, 0, 2, 15]);
    let lease = read(&reply, [7; 6], 5).unwrap();
    assert_eq!((lease.address.octets(), lease.prefix, lease.router, lease.mtu), ([10, 0, 2, 15], 24, None, Some(1460)));
    assert_eq!([read(&reply, [8; 6], 5), read(&reply, [7; 6], 2)], [None, None]);
    let end = reply.iter().rposition(|byte| *byte == END).unwrap();
    assert!((0..end).all(|length| read(&reply[..length], [7; 6], 5).is_none()));
}
