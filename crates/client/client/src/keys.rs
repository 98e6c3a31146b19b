//! A user's key, in a file that a passphrase can lock.

use std::io::IsTerminal;
use std::path::PathBuf;

use argon2::{Algorithm, Argon2, Params, Version};
use cloister_crypto::{PublicKey, Purpose, Sealed, SecretKey, SigningKey, Writer, random};
use cloister_wire::receipt::Salt;
use serde::{Deserialize, Serialize};

use crate::home::{read, write};
use crate::{Error, Home, Result};

/// Argon2id's KiB of memory, passes and lanes: the second choice of RFC 9106.
const COST: [u32; 3] = [64 << 10, 3, 4];
/// No file makes this program take more.
const GREATEST_COST: [u32; 3] = [4 << 20, 64, 64];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored {
    Seed(SecretKey),
    Locked {
        key: PublicKey,
        salt: Salt,
        argon2id: [u32; 3],
        #[serde(with = "hex")]
        seed: Vec<u8>,
    },
}

/// Reads a passphrase from that variable, or else from the terminal.
pub fn ask_passphrase(variable: &str, prompt: &str) -> Result<String> {
    if let Some(set) = std::env::var(variable).ok().filter(|text| !text.is_empty()) {
        return Ok(set);
    } else if !std::io::stderr().is_terminal() {
        return Err(Error::usage("a passphrase is needed, and there is no terminal").help(format!("set {variable}")));
    }
    let terminal = console::Term::stderr();
    terminal.write_str(prompt).and_then(|()| terminal.read_secure_line()).map_err(Error::usage)
}

/// The file of one key.
pub struct KeyFile(pub PathBuf);

impl KeyFile {
    fn stretch(&self, passphrase: &str, salt: Salt, cost @ [memory, passes, lanes]: [u32; 3]) -> Result<SecretKey> {
        let params = Params::new(memory, passes, lanes, None)
            .ok()
            .filter(|_| cost.iter().zip(GREATEST_COST).all(|(it, most)| *it <= most));
        let argon2 = Argon2::new(
            Algorithm::Argon2id,
            Version::V0x13,
            params.ok_or_else(|| Error::file(&self.0, "its cost is out of range"))?,
        );
        let mut key = [0; 32];
        argon2.hash_password_into(passphrase.as_bytes(), &salt.0, &mut key).map_err(Error::failed)?;
        Ok(SecretKey::from_bytes(key))
    }

    /// Its public half, which needs no passphrase, if there is such a file.
    pub fn public(&self) -> Result<Option<PublicKey>> {
        Ok(read(&self.0)?.map(|stored| match stored {
            Stored::Seed(seed) => SigningKey::from_seed(&seed).public(),
            Stored::Locked { key, .. } => key,
        }))
    }

    /// Its seed, and the passphrase that it is locked with.
    pub fn open(&self) -> Result<(SecretKey, Option<String>)> {
        let (key, salt, cost, seed) =
            match read(&self.0)?.ok_or_else(|| Error::file(&self.0, "there is no such key"))? {
                Stored::Seed(seed) => return Ok((seed, None)),
                Stored::Locked { key, salt, argon2id, seed } => (key, salt, argon2id, seed),
            };
        let passphrase = ask_passphrase("CLOISTER_PASSPHRASE", "Passphrase of your key: ")?;
        let seed = self.stretch(&passphrase, salt, cost)?.open(Purpose::Key, &key.0, Sealed::from_store(seed));
        let seed = seed.ok().and_then(|seed| seed[..].try_into().ok());
        Ok((
            SecretKey::from_bytes(seed.ok_or_else(|| Error::file(&self.0, "that is not its passphrase"))?),
            Some(passphrase),
        ))
    }

    /// Replaces it, whole or not at all.
    pub fn save(&self, seed: SecretKey, passphrase: Option<&str>) -> Result<()> {
        let Some(passphrase) = passphrase else { return write(&self.0, &Stored::Seed(seed)) };
        let (key, salt) = (SigningKey::from_seed(&seed).public(), Salt(random()));
        let sealed =
            Writer::generate().seal(&self.stretch(passphrase, salt, COST)?, Purpose::Key, &key.0, &[seed.expose()]);
        write(&self.0, &Stored::Locked { key, salt, argon2id: COST, seed: sealed.as_bytes().into() })
    }
}

impl Home {
    /// The user's key file: that in `$CLOISTER_KEY`, or else this folder's, which is made on first use.
    pub fn key_file(&self) -> Result<KeyFile> {
        if let Some(path) = std::env::var_os("CLOISTER_KEY").filter(|path| !path.is_empty()) {
            return Ok(KeyFile(path.into()));
        }
        let file = KeyFile(self.0.join("key.json"));
        if file.public()?.is_none() {
            let _lock = self.lock()?;
            if file.public()?.is_none() {
                file.save(SecretKey::generate(), None)?;
            }
        }
        Ok(file)
    }

    /// The user's key.
    pub fn key(&self) -> Result<SigningKey> {
        Ok(SigningKey::from_seed(&self.key_file()?.open()?.0))
    }
}
