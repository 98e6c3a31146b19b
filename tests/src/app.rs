//! An app's folder.

use std::fs;

use tempfile::TempDir;

use crate::guest;

/// A folder with a `cloister.toml`.
pub struct App(TempDir);

impl App {
    /// A public app whose function `main` is the named guest, with more lines for its manifest.
    pub fn new(name: &str, function: &str, settings: &str) -> Self {
        let source = guest(function);
        Self::with_manifest(&format!(
            "name = {name:?}\naccess = \"public\"\n[function.main]\nsource = {source:?}\n{settings}\n"
        ))
    }

    /// The app `app`, whose function runs scripts on the strong bucket `default` and the eventual bucket `loose`.
    pub fn with_buckets(settings: &str) -> Self {
        Self::new(
            "app",
            "buckets",
            &format!("buckets = ['default', 'loose']\n{settings}\n[bucket.loose]\nconsistency = 'eventual'"),
        )
    }

    /// The app `app`, with the functions `a`, `b` and `c` that do as their queries say, and then these lines.
    /// Those before the first heading are for `c`.
    pub fn with_steps(rest: &str) -> Self {
        let function =
            |name| format!("[function.{name}]\nsource = {:?}\nbuckets = ['default', 'loose']\n", guest("steps"));
        let functions = ["a", "b", "c"].map(function).concat();
        Self::with_manifest(&format!(
            "name = 'app'\naccess = 'public'\nbucket.loose.consistency = 'eventual'\n{functions}{rest}"
        ))
    }

    /// An app with this manifest.
    pub fn with_manifest(text: &str) -> Self {
        Self(TempDir::new().unwrap()).with_file("cloister.toml", text)
    }

    /// Puts lines before its manifest, in place of its `access` if they have one.
    pub fn with_top(self, lines: &str) -> Self {
        let text = fs::read_to_string(self.0.path().join("cloister.toml")).unwrap();
        let kept = text.lines().filter(|line| !(line.starts_with("access") && lines.contains("access")));
        let text = Vec::from_iter([lines].into_iter().chain(kept)).join("\n");
        self.with_file("cloister.toml", text)
    }

    /// Adds a file.
    pub fn with_file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Its folder.
    pub fn dir(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}
