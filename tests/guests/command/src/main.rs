//! A WASI command, built for preview 1 and for preview 2. Its first argument says what it does.

use std::io::{Read, Seek, SeekFrom, Write};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => print!("{}", io::read_to_string(io::stdin())?.to_uppercase()),
        ["cat"] => drop(io::copy(&mut io::stdin(), &mut io::stdout())?),
        ["fail"] => {
            eprintln!("failing as asked");
            std::process::exit(1)
        }
        ["trap"] => std::process::abort(),
        ["files", folder] => files(folder)?,
        _ => println!("{args:?} {:?}", env::vars().collect::<Vec<_>>()),
    }
    Ok(())
}

fn files(folder: &str) -> io::Result<()> {
    let path = |name| format!("{folder}/{name}");
    fs::create_dir(path("made"))?;
    fs::rename(path("given.txt"), path("made/moved.txt"))?;
    let mut file = fs::File::options().read(true).write(true).open(path("made/moved.txt"))?;
    file.seek(SeekFrom::End(0))?;
    file.write_all(b" and more")?;
    file.rewind()?;
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    let names: Vec<_> = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    println!("{text} {names:?} {}", fs::read(path("../../etc/passwd")).is_ok());
    Ok(())
}
