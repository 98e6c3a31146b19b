//! Scales the JPEG or PNG in the request's body, so that its longer side is at most `size` pixels.
//!
//! `size` comes from the query, or else from the manifest. The answer has the same format, stands
//! upright, and carries none of the original's metadata.

use std::io::Cursor;

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits};
use wstd::http::{Body, Error, Request, Response, StatusCode};

wit_bindgen::generate!("settings");

const LARGEST_SIZE: u32 = 4096;

#[wstd::http_server]
async fn main(mut request: Request<Body>) -> Result<Response<Body>, Error> {
    let query = request.uri().query().unwrap_or_default();
    let asked = query.split('&').find_map(|pair| pair.strip_prefix("size=")).map(String::from);
    let size = asked.or(wasi::config::store::get("size")?).and_then(|size| size.parse().ok());
    let Some(size @ 1..=LARGEST_SIZE) = size else {
        return refuse(StatusCode::BAD_REQUEST, format!("`size` must be between 1 and {LARGEST_SIZE}"));
    };

    let photo = request.body_mut().contents().await?;
    let Ok(format @ (ImageFormat::Jpeg | ImageFormat::Png)) = image::guess_format(photo) else {
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body is neither a JPEG nor a PNG".into());
    };
    match scale(photo, format, size) {
        Ok(scaled) => Ok(Response::builder().header("content-type", format.to_mime_type()).body(scaled.into())?),
        Err(ImageError::Limits(_)) => refuse(StatusCode::PAYLOAD_TOO_LARGE, "the pixels are over 512 MiB".into()),
        Err(cause) => refuse(StatusCode::UNPROCESSABLE_ENTITY, format!("the photo is damaged: {cause}")),
    }
}

fn scale(photo: &[u8], format: ImageFormat, size: u32) -> ImageResult<Vec<u8>> {
    let mut decoder = ImageReader::with_format(Cursor::new(photo), format).into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;

    // Averaging is quick and Lanczos is sharp, so the first does most of the way.
    if image.width().max(image.height()) > 2 * size {
        image = image.thumbnail(2 * size, 2 * size);
    }
    if image.width().max(image.height()) > size {
        image = image.resize(size, size, FilterType::Lanczos3);
    }
    image.apply_orientation(orientation);

    let mut scaled = Cursor::new(Vec::new());
    image.write_to(&mut scaled, format)?;
    Ok(scaled.into_inner())
}

fn refuse(status: StatusCode, cause: String) -> Result<Response<Body>, Error> {
    let response = Response::builder().status(status).header("content-type", "text/plain; charset=utf-8");
    Ok(response.body((cause + "\n").into())?)
}
