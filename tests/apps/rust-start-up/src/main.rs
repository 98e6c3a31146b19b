//! Reads a file at start-up, and misbehaves there as the setting `start` says.

mod cloister;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use wstd::http::{Body, Error, Request, Response};

static WORDS: Mutex<String> = Mutex::new(String::new());
static STARTED: AtomicU64 = AtomicU64::new(0);
static CLOCK: OnceLock<Instant> = OnceLock::new();

cloister::start_up!(load);

fn load() {
    println!("loading");
    *WORDS.lock().unwrap() = std::fs::read_to_string("/data/words").unwrap();
    STARTED.store(UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64, Relaxed);
    match cloister::setting("start").as_deref() {
        Some("trap") => panic!("the model is damaged"),
        Some("spin") => while STARTED.load(Relaxed) > 0 {},
        Some("grow") => drop(std::hint::black_box(vec![1_u8; 300 << 20])),
        Some("leak") => std::mem::forget(std::fs::File::open("/data/words")),
        Some("draw") => _ = random(),
        Some("pry") => panic!("{:?} {}", cloister::setting("key"), cloister::Bucket::open("default").is_ok()),
        Some("slow") => std::thread::sleep(Duration::from_millis(300)),
        _ => {}
    }
    CLOCK.get_or_init(Instant::now);
}

fn random() -> u64 {
    let mut bytes = [0; 8];
    wstd::rand::get_random_bytes(&mut bytes);
    u64::from_le_bytes(bytes)
}

#[wstd::http_server]
async fn main(_: Request<Body>) -> Result<Response<Body>, Error> {
    println!("called");
    assert!(Some(&Instant::now()) > CLOCK.get());
    let (words, file) = (std::mem::take(&mut *WORDS.lock().unwrap()), std::fs::read_to_string("/data/words")?);
    Ok(Response::new(format!("{words} {file} {} {}", STARTED.load(Relaxed), random()).into()))
}
