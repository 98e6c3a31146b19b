//! Runs the node's code in a process of its own, on devices that a test holds.

use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;

use cloister_tee::{Device, Devices};
use cloister_wire::roster::Platform;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::StandIn;
use crate::{Up, program};

/// The variable that names the socket of the test's devices.
pub const SOCKET: &str = "STAND_IN_DEVICES";
const DEVICES: [Device; 3] = [Device::SnpKeys, Device::Nsm, Device::Tpm];

#[derive(Serialize, Deserialize)]
enum Call {
    Read(String),
    Write(String, Vec<u8>),
    Create(String),
    Exchange(usize, Vec<u8>),
}

fn send(mut stream: &UnixStream, value: &impl Serialize) -> io::Result<()> {
    stream.write_all(&serde_json::to_vec(value)?)?;
    stream.shutdown(std::net::Shutdown::Write)
}

/// The devices behind a socket.
pub struct Remote(pub PathBuf);

impl Remote {
    fn call(&self, call: Call) -> io::Result<Vec<u8>> {
        let stream = UnixStream::connect(&self.0)?;
        send(&stream, &call)?;
        serde_json::from_reader::<_, Result<_, String>>(io::BufReader::new(stream))?.map_err(io::Error::other)
    }
}

impl Devices for Remote {
    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.call(Call::Read(path.into()))
    }

    fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.call(Call::Write(path.into(), bytes.into())).map(drop)
    }

    fn create_folder(&self, path: &str) -> io::Result<()> {
        self.call(Call::Create(path.into())).map(drop)
    }

    fn exchange(&self, device: Device, request: &[u8]) -> io::Result<Vec<u8>> {
        self.call(Call::Exchange(device as usize, request.into()))
    }
}

/// A node that waits for its host. Dropping this kills it.
pub struct Waiting {
    child: Child,
    door: String,
    stand_in: Arc<StandIn>,
    _folder: TempDir,
}

impl Waiting {
    /// Starts a node on `stand_in`. On Nitro it has no network, and Unix sockets stand in for vsock.
    pub fn on(stand_in: &Arc<StandIn>) -> Self {
        let folder = TempDir::new().unwrap();
        let (listener, devices) = (UnixListener::bind(folder.path().join("devices")).unwrap(), stand_in.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = match serde_json::from_reader(io::BufReader::new(&stream)).unwrap() {
                    Call::Read(path) => devices.read(&path),
                    Call::Write(path, bytes) => devices.write(&path, &bytes).map(|()| Vec::new()),
                    Call::Create(path) => devices.create_folder(&path).map(|()| Vec::new()),
                    Call::Exchange(device, request) => devices.exchange(DEVICES[device], &request),
                };
                send(&stream, &answer.map_err(|cause| cause.to_string())).unwrap();
            }
        });
        let is_relayed = stand_in.platform == Platform::Nitro;
        let door = if is_relayed {
            format!("unix:{}", folder.path().display())
        } else {
            crate::network::free_address().to_string()
        };
        let mut node = Command::new(program("stand-in-node"));
        let child =
            node.arg("serve").env(SOCKET, folder.path().join("devices")).env("CLOISTER_DOOR", &door).spawn().unwrap();
        Self { child, door, stand_in: stand_in.clone(), _folder: folder }
    }

    /// The real `cloister up`, as its host.
    pub fn host(&self, data: &TempDir, platform: Platform, flags: &[&str]) -> Command {
        let own = ["--tee", &platform.to_string(), "--node", &self.door, "--collateral", &self.stand_in.service];
        Up::command(data, "127.0.0.1:0", &[&own, flags].concat())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
