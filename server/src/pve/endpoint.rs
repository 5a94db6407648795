//! The one builder of paths and parameters.

use std::{borrow::Cow, fmt, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    error::{Error, Result, quoted},
    ids::{Param, Volid},
    product::Product,
};

/// Proxmox's own limit on the bytes of a request's parameters.
pub(crate) const LARGEST_PARAMS: usize = 512 << 10;

/// An [`Endpoint`] from its segments: `api!["nodes", node, "status"]`.
macro_rules! api {
    ($($segment:expr),+ $(,)?) => { $crate::pve::Endpoint::default()$(.join(&$segment))+ };
}
pub(crate) use api;

/// A path below `/api2/json`, and the parameters to send to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    segments: Vec<String>,
    params: Vec<(String, String)>,
    /// What the caller says that a job will do. The method table reads these as parameters, but they are not sent.
    declared: Vec<(String, String)>,
    /// `None` for the cluster itself.
    backup_server: Option<Arc<str>>,
}

const ESCAPED_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'@').remove(b'!');

impl Endpoint {
    pub fn join(mut self, segment: impl fmt::Display) -> Self {
        self.segments.push(segment.to_string());
        self
    }

    /// The same request to the backup server of this name, in place of the cluster.
    pub fn on_backup_server(self, name: impl Into<Arc<str>>) -> Self {
        Self { backup_server: Some(name.into()), ..self }
    }

    pub(crate) fn backup_server(&self) -> Option<&Arc<str>> {
        self.backup_server.as_ref()
    }

    pub(crate) fn product(&self) -> Product {
        if self.backup_server.is_some() { Product::Pbs } else { Product::Pve }
    }

    /// Another path on the same target, without parameters.
    pub(crate) fn beside<T: fmt::Display>(&self, segments: impl IntoIterator<Item = T>) -> Self {
        let root = Self { backup_server: self.backup_server.clone(), ..Self::default() };
        segments.into_iter().fold(root, Self::join)
    }

    /// The same request without the parameters of these names.
    pub(crate) fn without(&self, names: &[&str]) -> Self {
        let mut endpoint = self.clone();
        endpoint.params.retain(|(name, _)| !names.contains(&name.as_str()));
        endpoint
    }

    pub(crate) fn without_params(&self) -> Self {
        self.beside(&self.segments)
    }

    /// A volume id is the only value that may span segments.
    pub(crate) fn join_volume(self, volid: &Volid) -> Self {
        volid.split('/').fold(self, Self::join)
    }

    /// Adds a parameter, unless it is `None`. Repeat a name to send an array.
    pub fn with(mut self, name: &str, value: impl Param) -> Self {
        self.params.extend(value.text().map(|text| (name.to_owned(), text)));
        self
    }

    pub(crate) fn declaring(mut self, name: &str, value: String) -> Self {
        self.declared.push((name.to_owned(), value));
        self
    }

    pub(crate) fn declared(&self) -> &[(String, String)] {
        &self.declared
    }

    /// Adds `name=1` if `on`, and otherwise leaves it to Proxmox's default.
    pub(crate) fn with_flag(self, name: &str, on: bool) -> Self {
        self.with(name, on.then_some(true))
    }

    pub(crate) fn segments(&self) -> Vec<&str> {
        self.segments.iter().map(String::as_str).collect()
    }

    pub fn params(&self) -> &[(String, String)] {
        &self.params
    }

    /// The node of the cluster that has to answer.
    pub fn node(&self) -> Option<&str> {
        match self.segments.as_slice() {
            [nodes, node, ..] if nodes == "nodes" && self.backup_server.is_none() => Some(node),
            _ => None,
        }
    }

    /// The node or the backup server whose workers the request takes up.
    pub(crate) fn host(&self) -> Option<Cow<'_, str>> {
        let of_backups = self.backup_server.as_ref().map(|name| Cow::Owned(format!("backup server {name}")));
        of_backups.or(self.node().map(Cow::Borrowed))
    }

    /// Proxmox decodes a path before it routes it, so escaping cannot make a slash or a dot segment safe.
    pub(crate) fn encoded_path(&self) -> Result<String> {
        let encode = |segment: &String| {
            if matches!(segment.as_str(), "" | "." | "..") || segment.contains('/') {
                return Err(Error::input(format!("{} cannot be part of an API path", quoted(segment))));
            }
            Ok(format!("/{}", utf8_percent_encode(segment, ESCAPED_IN_PATH)))
        };
        self.segments.iter().map(encode).collect()
    }

    pub(crate) fn encoded_params(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.params).finish()
    }
}

/// The path alone, since parameters may hold secrets.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.segments.join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_stays_one_segment_or_is_refused() {
        let path = |segment: &str| api!["pools", segment].encoded_path().ok();
        assert_eq!(path("a?b#c%2F é").as_deref(), Some("/pools/a%3Fb%23c%252F%20%C3%A9"));
        assert_eq!(path("root@pam!a-b_c.d:e").as_deref(), Some("/pools/root@pam!a-b_c.d:e"));
        assert_eq!(["", ".", "..", "a/b"].map(path), [None, None, None, None]);
    }

    #[test]
    fn only_a_volume_id_spans_segments() -> Result<()> {
        let endpoint = api!["nodes", "pve1"].join_volume(&"local:iso/a.iso".parse()?);
        assert_eq!(endpoint.segments(), ["nodes", "pve1", "local:iso", "a.iso"]);
        assert_eq!(endpoint.to_string(), "/nodes/pve1/local:iso/a.iso");
        assert_eq!((endpoint.node(), api!["pools", "pve1"].node()), (Some("pve1"), None));
        Ok(())
    }

    #[test]
    fn a_value_stays_one_parameter() {
        let endpoint =
            api!["pools"].with("comment", "a&force=1").with("absent", None::<u32>).with("n", Some(2));
        let endpoint = endpoint.with("off", false).with_flag("on", true).with_flag("unset", false);
        assert_eq!(endpoint.encoded_params(), "comment=a%26force%3D1&n=2&off=0&on=1");
        assert_eq!(endpoint.params()[0], ("comment".to_owned(), "a&force=1".to_owned()));
    }
}
