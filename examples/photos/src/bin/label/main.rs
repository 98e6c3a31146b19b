//! Labels the JPEG or PNG in the request's body with ResNet-18, and answers with the five likeliest classes in JSON.
//!
//! The model is read once, at deploy. Each call begins from a snapshot that holds it.

mod resnet;

use std::sync::OnceLock;

use image::RgbImage;
use image::imageops::{self, FilterType};
use resnet::{Planes, ResNet};
use serde_json::{Value, json};
use wstd::http::{Body, Error, Request, Response};

/// The model takes a square of this side, from the middle of the photo.
const SIDE: u32 = 224;
const SHORTER_SIDE: u32 = 235;
/// Of ImageNet's red, green and blue.
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

static MODEL: OnceLock<(ResNet, Value)> = OnceLock::new();

wit_bindgen::generate!("start-up");
struct StartUp;
export!(StartUp);

impl Guest for StartUp {
    fn start_up() {
        let read = |name| std::fs::read(format!("/model/{name}")).expect("the model is there");
        let mut settings: Value = serde_json::from_slice(&read("config.json")).expect("its settings are JSON");
        MODEL.get_or_init(|| (ResNet::load(&read("model.safetensors")), settings["id2label"].take()));
    }
}

/// It rounds as the model's own library does: a shift by one pixel can change a probability by a tenth.
fn middle(photo: &RgbImage, width: u32, height: u32) -> RgbImage {
    let margin = |spare: u32| (f64::from(spare) / 2.0).round_ties_even() as u32;
    imageops::crop_imm(photo, margin(photo.width() - width), margin(photo.height() - height), width, height).to_image()
}

#[wstd::http_server]
async fn main(mut request: Request<Body>) -> Result<Response<Body>, Error> {
    let (model, names) = MODEL.get().expect("start-up has run");
    let photo = image::load_from_memory(request.body_mut().contents().await?)?.into_rgb8();
    let shorter = photo.width().min(photo.height());
    // Most of a panorama would be scaled only to be cut off.
    let photo = middle(&photo, photo.width().min(2 * shorter), photo.height().min(2 * shorter));
    let [width, height] = [photo.width(), photo.height()].map(|side| side * SHORTER_SIDE / shorter);
    let pixels = middle(&imageops::resize(&photo, width, height, FilterType::CatmullRom), SIDE, SIDE);
    let normal = |(at, value): (usize, &u8)| (f32::from(*value) / 255.0 - MEANS[at % 3]) / DEVIATIONS[at % 3];
    let values = pixels.iter().enumerate().map(normal).collect();

    let mut classes: Vec<_> =
        model.run(Planes { side: SIDE as usize, channels: 3, values }).into_iter().enumerate().collect();
    classes.sort_by(|a, b| b.1.total_cmp(&a.1));
    let sum: f32 = classes.iter().map(|(_, score)| (score - classes[0].1).exp()).sum();
    let label = |(class, score): &(usize, f32)| json!({ "class": class, "name": names[class.to_string()], "probability": (score - classes[0].1).exp() / sum });
    let labels = json!({ "labels": Vec::from_iter(classes[..5].iter().map(label)) });
    Ok(Response::builder().header("content-type", "application/json").body(labels.to_string().into())?)
}
