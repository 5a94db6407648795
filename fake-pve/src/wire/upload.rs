//! Reads a file upload. The file is measured as it arrives and not kept, so it may be of any size.

use axum::body::Body;
use multer::Multipart;
use ring::digest;
use serde_json::{Map, Value};
use sha2::Digest as _;

use super::reply::Reply;
use crate::api::Upload;

/// Of a field other than the file.
const MAX_FIELD: u64 = 64 << 10;

/// Gives the form's fields, with the file's name as `filename`. As in Proxmox, those after the file are lost.
pub(super) async fn read(body: Body, boundary: String) -> Result<(Map<String, Value>, Upload), Reply> {
    let broken = |cause: multer::Error| Reply::plain(500, &format!("upload failed: {cause}"));
    let limits = multer::SizeLimit::new().per_field(MAX_FIELD).for_field("filename", u64::MAX);
    let constraints = multer::Constraints::new().size_limit(limits);
    let mut form = Multipart::with_constraints(body.into_data_stream(), boundary, constraints);
    let mut params = Map::new();
    while let Some(mut field) = form.next_field().await.map_err(broken)? {
        let name = field.name().unwrap_or_default().to_owned();
        let Some(file_name) = field.file_name() else {
            let value = field.text().await.map_err(broken)?;
            if matches!(name.as_str(), "content" | "checksum" | "checksum-algorithm") {
                params.insert(name, value.trim().into());
            }
            continue;
        };
        if name != "filename" {
            return Err(Reply::plain(
                500,
                &format!("wrong field name '{name}' for file upload, expected 'filename'"),
            ));
        }
        params.insert(name, file_name.trim().into());
        let mut hasher = params.get("checksum-algorithm").and_then(Value::as_str).and_then(Hasher::new);
        let mut size = 0;
        while let Some(chunk) = field.chunk().await.map_err(broken)? {
            size += chunk.len() as u64;
            if let Some(hasher) = &mut hasher {
                hasher.update(&chunk);
            }
        }
        return Ok((params, Upload { size, checksum: hasher.map(Hasher::finish) }));
    }
    Err(Reply::plain(500, "upload failed"))
}

enum Hasher {
    Md5(md5::Context),
    Sha224(sha2::Sha224),
    Other(digest::Context),
}

impl Hasher {
    fn new(algorithm: &str) -> Option<Self> {
        let other = |algorithm| Self::Other(digest::Context::new(algorithm));
        Some(match algorithm {
            "md5" => Self::Md5(md5::Context::new()),
            "sha224" => Self::Sha224(sha2::Sha224::new()),
            "sha1" => other(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            "sha256" => other(&digest::SHA256),
            "sha384" => other(&digest::SHA384),
            "sha512" => other(&digest::SHA512),
            _ => return None,
        })
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Md5(context) => context.consume(bytes),
            Self::Sha224(context) => context.update(bytes),
            Self::Other(context) => context.update(bytes),
        }
    }

    fn finish(self) -> String {
        match self {
            Self::Md5(context) => hex::encode(context.finalize().0),
            Self::Sha224(context) => hex::encode(context.finalize()),
            Self::Other(context) => hex::encode(context.finish()),
        }
    }
}
