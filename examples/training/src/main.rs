//! PSL's case study in small: several calls train one classifier, whose weights are a shared array.
//!
//! Each call takes its share of the mini-batches. For each, it reads the weights as the others have left them,
//! and adds its own step. Nobody waits for anybody. The samples are synthetic: noisy copies of ten patterns.
//!
//! ```sh
//! for share in 0 1 2 3; do cloister call -X POST training/main/digits/train/$share/4 & done; wait
//! cloister call training/main/digits/accuracy
//! ```

use cloister::state::store::{self, Array};
use fastrand::Rng;
use wstd::http::{Body, Error, Request, Response};

wit_bindgen::generate!({ path: "../../wit", world: "imports" });

const CLASSES: usize = 10;
const FEATURES: usize = 128;
const WEIGHTS: usize = CLASSES * FEATURES;
const NOISE: f64 = 4.0;
const BATCHES: u64 = 1200;
const BATCH: usize = 16;
const RATE: f64 = 0.01;
const TESTS: usize = 4000;

type Features = [f64; FEATURES];

#[wstd::http_server]
async fn main(request: Request<Body>) -> Result<Response<Body>, Error> {
    let (bucket, path) = (store::open("model")?, request.uri().path().split('/').skip(1).collect::<Vec<_>>());
    let (status, text) = match (request.method().as_str(), &path[..]) {
        ("POST", [model, "train", share, shares])
            if let (Ok(share), Ok(shares @ 1..)) = (share.parse(), shares.parse()) =>
        {
            (200, format!("{} batches\n", train(&bucket.array(model)?, share, shares)?))
        }
        ("GET", [model, "accuracy"]) => (200, format!("{:.3}\n", accuracy(&bucket.array(model)?)?)),
        _ => (400, "POST /MODEL/train/SHARE/SHARES, or GET /MODEL/accuracy\n".into()),
    };
    Ok(Response::builder().status(status).body(text.into())?)
}

/// Softmax regression, by stochastic gradient descent.
fn train(model: &Array, share: u64, shares: usize) -> Result<usize, Error> {
    let patterns = patterns();
    (share..BATCHES).step_by(shares).try_fold(0, |done, batch| {
        let (weights, mut step) = (model.read(0, WEIGHTS as u32)?, vec![0.0; WEIGHTS]);
        for (class, features) in samples(&patterns, 1 + batch).take(BATCH) {
            let odds = scores(&weights, &features).map(f64::exp);
            let total: f64 = odds.iter().sum();
            for (other, row) in step.chunks_mut(FEATURES).enumerate() {
                let error = f64::from(other == class) - odds[other] / total;
                row.iter_mut().zip(features).for_each(|(step, feature)| *step += RATE / BATCH as f64 * error * feature);
            }
        }
        model.add(0, &step)?;
        Ok(done + 1)
    })
}

/// On samples that no call trains on.
fn accuracy(model: &Array) -> Result<f64, Error> {
    let (weights, patterns) = (model.read(0, WEIGHTS as u32)?, patterns());
    let is_right = |(class, features): &(usize, Features)| {
        let scores = scores(&weights, features);
        (0..CLASSES).max_by(|a, b| scores[*a].total_cmp(&scores[*b])) == Some(*class)
    };
    Ok(samples(&patterns, u64::MAX).take(TESTS).filter(is_right).count() as f64 / TESTS as f64)
}

fn scores(weights: &[f64], features: &Features) -> [f64; CLASSES] {
    std::array::from_fn(|class| weights[class * FEATURES..].iter().zip(features).map(|(a, b)| a * b).sum())
}

fn patterns() -> [Features; CLASSES] {
    let mut rng = Rng::with_seed(0);
    std::array::from_fn(|_| std::array::from_fn(|_| 2.0 * rng.f64() - 1.0))
}

fn samples(patterns: &[Features; CLASSES], seed: u64) -> impl Iterator<Item = (usize, Features)> {
    let mut rng = Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let class = rng.u8(..CLASSES as u8).into();
        (class, Features::map(patterns[class], |feature| feature + NOISE * (2.0 * rng.f64() - 1.0)))
    })
}
