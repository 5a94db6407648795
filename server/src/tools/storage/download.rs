//! A file fetched by a node.

use super::catalogue::find_template;
use crate::tools::common::{ContentFilter, prelude::*};

const MISNAMED: &str =
    "End `filename` in the image's format: .qcow2, .raw or .vmdk. Ubuntu's .img cloud images are qcow2.";

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Downloadable {
    Iso,
    Vztmpl,
    Import,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

impl Algorithm {
    fn hex_digits(self) -> usize {
        match self {
            Self::Md5 => 32,
            Self::Sha1 => 40,
            Self::Sha256 => 64,
            Self::Sha512 => 128,
        }
    }
}

/// Has a node download an ISO, container template or disk image (import): from `url`, with `content` and `filename`,
/// or by `template`. Never overwrites.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DownloadUrl {
    node: NodeName,
    storage: StorageId,
    content: Option<Downloadable>,
    url: Option<String>,
    /// With its extension.
    filename: Option<String>,
    /// A name in Proxmox's catalogue, such as debian-13-standard.
    template: Option<String>,
    checksum: Option<String>,
    checksum_algorithm: Option<Algorithm>,
    #[serde(default = "yes")]
    verify_certificates: bool,
}

impl Change for DownloadUrl {
    const NAME: &str = "proxmox_download_url";
    const TOOLSET: Toolset = Toolset::Storage;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"node": "pve1", "storage": "local", "content": "iso", "url": "https://mirror.example/alpine.iso", "filename": "alpine.iso", "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        if let Some(name) = &self.template {
            return self.plan_from_catalogue(pve, name.trim()).await;
        }
        let (Some(content), Some(url), Some(filename)) = (self.content, &self.url, &self.filename) else {
            return Err(Error::input(
                "`url`, `content` and `filename` are required, unless `template` is given.",
            ));
        };
        let url = http_url(url)?;
        let filename = stored_name(filename)?;
        let checksum = self.checksum()?;
        let node = self.node;
        let storage = self.storage;
        let content = word(content);
        let volid = format!("{storage}:{content}/{filename}");
        let present =
            ContentFilter { content: Some(&content), vmid: None }.read::<Value>(pve, &node, &storage).await;
        // If the file exists already and has the given checksum, Proxmox accepts it instead of failing.
        let is_in_the_way =
            checksum.is_none() && present.is_ok_and(|rows| rows.iter().any(|row| row["volid"] == volid));
        let endpoint = api!["nodes", node, "storage", storage, "download-url"]
            .with("content", &content)
            .with("filename", &filename)
            .with("url", url.as_str())
            .with("checksum", checksum.as_ref().map(|(digits, _)| digits))
            .with("checksum-algorithm", checksum.as_ref().map(|(_, algorithm)| word(algorithm)))
            .with("verify-certificates", self.verify_certificates);
        let words = format!("Download {volid} to {node} from {}", url.host_str().unwrap_or_default());
        let reply = json!({ "node": node, "storage": storage, "content": content, "filename": filename, "volid": volid });
        let is_misnamed = content == "import" && filename.ends_with(".img");
        Ok(Plan::new([Step::post(endpoint, words).needing_task()], reply)
            .likely_failure(is_misnamed.then(|| MISNAMED.to_owned()))
            .likely_failure(is_in_the_way.then(|| format!("{volid} exists already, so the download fails."))))
    }
}

/// The error leaves the URL out, since it may hold a password.
fn http_url(text: &str) -> Result<url::Url> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Error::input("`url` must be a whole http:// or https:// address."))
}

/// The name as Proxmox would rewrite it, so that the reply has the true one.
fn stored_name(filename: &str) -> Result<String> {
    let name = filename.trim();
    if name.contains(['/', '\\']) || name.trim_matches('.').is_empty() || name.chars().count() > 255 {
        return Err(Error::input("`filename` must be a name of up to 255 characters, without a folder."));
    }
    Ok(name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_"))
}

impl DownloadUrl {
    /// Proxmox checks the file against the catalogue's checksum, and accepts one that is there and matches.
    async fn plan_from_catalogue(&self, pve: &Reader, name: &str) -> Result<Plan> {
        let has_own_source = [&self.url, &self.filename, &self.checksum].iter().any(|given| given.is_some());
        if has_own_source || matches!(self.content, Some(Downloadable::Iso | Downloadable::Import)) {
            return Err(Error::input(
                "`template` names a container template, whose address, file name and checksum come from the \
                 catalogue. Leave out `url`, `content`, `filename` and `checksum`.",
            ));
        }
        let node = &self.node;
        let storage = &self.storage;
        let filename = find_template(pve, node, name).await?;
        let volid = format!("{storage}:vztmpl/{filename}");
        let endpoint = api!["nodes", node, "aplinfo"].with("storage", storage).with("template", &filename);
        let step = Step::post(endpoint, format!("Download {volid} to {node} from Proxmox's catalogue"));
        let reply = json!({ "node": node, "storage": storage, "content": "vztmpl", "filename": filename, "volid": volid });
        Ok(Plan::new([step.needing_task()], reply))
    }

    fn checksum(&self) -> Result<Option<(String, Algorithm)>> {
        let digits = self.checksum.as_deref().map(str::trim).filter(|digits| !digits.is_empty());
        match (digits, self.checksum_algorithm) {
            (None, None) => Ok(None),
            (Some(digits), Some(algorithm)) => {
                let length = algorithm.hex_digits();
                if digits.len() != length || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
                    let name = word(algorithm);
                    return Err(Error::input(format!(
                        "`checksum` must be {length} hexadecimal digits for {name}."
                    )));
                }
                Ok(Some((digits.to_ascii_lowercase(), algorithm)))
            }
            _ => Err(Error::input("`checksum` and `checksum_algorithm` go together.")),
        }
    }
}
