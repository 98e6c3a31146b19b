//! Builds functions as a user would: in a template from `cloister new`, with their own files over it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use crate::shell::{Run, command, need, repository};

/// The folders of `tests/apps`. Each name starts with its language.
pub const FOR_TESTS: [&str; 7] =
    ["js", "js-start-up", "python", "python-large", "python-start-up", "rust", "rust-start-up"];

pub fn need_toolchains() -> Result<()> {
    need(&[("python3", "python3-venv"), ("npm", "npm"), ("go", "golang")])
}

pub fn for_test(cloister: &Path, name: &str) -> Result<PathBuf> {
    build(cloister, name, &files(&repository("tests/apps").join(name))?)
}

/// Each file under `folder`, by its path from there.
pub fn files(folder: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let is_source = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || ![".build", "node_modules", "target", "__pycache__"].iter().any(|it| entry.file_name() == *it)
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_source) {
        let path = entry?.into_path();
        if path.is_file() {
            files.push((path.strip_prefix(folder)?.into(), fs::read(&path)?));
        }
    }
    Ok(files)
}

/// Gives `target/apps/NAME.wasm`, which is built again only if the files or the template have changed.
pub fn build(cloister: &Path, name: &str, own: &[(PathBuf, Vec<u8>)]) -> Result<PathBuf> {
    let language = name.split('-').next().unwrap_or(name);
    let (folder, mut inputs) = (repository("target/apps").join(name), DefaultHasher::new());
    (own, files(&repository("templates").join(language))?).hash(&mut inputs);
    let (wasm, stamp, inputs) = (folder.with_extension("wasm"), folder.join(".built"), inputs.finish().to_string());
    if fs::read_to_string(&stamp).is_ok_and(|built| built == inputs) {
        return Ok(wasm);
    }

    need_toolchains()?;
    let _ = fs::remove_dir_all(&folder);
    command(cloister, &["new", "--lang", language]).arg(&folder).read()?;
    let _ = fs::remove_file(folder.join("app.js"));
    own.iter().try_for_each(|(path, bytes)| fs::write(folder.join(path), bytes))?;
    // They all share what their builds install.
    let output = match language {
        "rust" => symlink(repository("target/guests"), folder.join("target"))
            .map(|()| "target/wasm32-wasip2/release/function.wasm")?,
        "js" => {
            let manifest = fs::read_to_string(folder.join("cloister.toml"))?;
            fs::write(
                folder.join("cloister.toml"),
                manifest.replace("npm install --silent --no-audit --no-fund && ", ""),
            )?;
            symlink(node_modules()?, folder.join("node_modules")).map(|()| ".build/app.wasm")?
        }
        _ => ".build/app.wasm",
    };
    command(cloister, &["build"]).arg(&folder).read()?;
    fs::copy(folder.join(output), &wasm)?;
    fs::write(stamp, inputs)?;
    Ok(wasm)
}

/// What the JavaScript template needs.
fn node_modules() -> Result<PathBuf> {
    npm("template", &fs::read_to_string(repository("templates/js/package.json"))?)
}

/// Installs what a `package.json` lists, once, and gives its `node_modules`.
pub fn npm(name: &str, manifest: &str) -> Result<PathBuf> {
    let folder = repository("target/npm").join(name);
    if !fs::read_to_string(folder.join(".installed")).is_ok_and(|installed| installed == manifest) {
        need_toolchains()?;
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("package.json"), manifest))?;
        command("npm", &["install", "--silent", "--no-audit", "--no-fund"]).current_dir(&folder).run()?;
        fs::write(folder.join(".installed"), manifest)?;
    }
    Ok(folder.join("node_modules"))
}
