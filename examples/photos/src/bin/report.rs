//! Says in words what the steps before have found. It is a WASI command: the JSON comes on stdin.

use serde_json::Value;

fn main() -> serde_json::Result<()> {
    let photo: Value = serde_json::from_reader(std::io::stdin().lock())?;
    for label in photo["labels"].as_array().into_iter().flatten() {
        let percent = 100.0 * label["probability"].as_f64().unwrap_or_default();
        println!("{percent:5.1}%  {} (class {})", label["name"].as_str().unwrap_or_default(), label["class"]);
    }
    println!("Photos with that first label so far: {}", photo["seen"]);
    Ok(())
}
