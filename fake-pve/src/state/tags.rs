//! Guests' tags: how the datacenter's options order them, and who may use which.

use std::collections::BTreeSet;

use super::Cluster;
use super::values::{Props, split_list};
use crate::error::{ApiError, ApiResult};

impl Cluster {
    /// A list of tags as an edit stores it.
    pub(crate) fn unique_tags(&self, list: &str) -> String {
        let style = self.option_members("tag-style");
        let mut tags: Vec<_> = split_list(list)
            .map(|tag| if style.flag("case-sensitive") { tag.to_owned() } else { tag.to_lowercase() })
            .collect();
        if style.text("ordering") != Some("config") {
            tags.sort();
        }
        let mut seen = BTreeSet::new();
        tags.retain(|tag| seen.insert(tag.clone()));
        tags.join(";")
    }

    /// The tags that the web interface offers to `who`.
    pub(crate) fn allowed_tags(&self, who: &str) -> BTreeSet<String> {
        let (access, is_administrator) =
            (self.option_members("user-tag-access"), self.allows(who, "/", "Sys.Modify"));
        let mode = if is_administrator { "free" } else { access.text("user-allow").unwrap_or("free") };
        let listed = access.text("user-allow-list").filter(|_| mode != "none");
        let visible = self.all_guests().filter(|(_, vmid, _)| {
            matches!(mode, "free" | "existing")
                && (is_administrator || self.allows(who, &format!("/vms/{vmid}"), "VM.Audit"))
        });
        let in_use = visible.filter_map(|(.., guest)| guest.config.text("tags"));
        let lists = listed.into_iter().chain(in_use).chain(self.options.text("registered-tags"));
        lists
            .flat_map(split_list)
            .filter(|tag| is_administrator || !self.is_registered(tag))
            .map(String::from)
            .collect()
    }

    /// Only an administrator adds or removes a registered tag, or one that `user-tag-access` leaves out.
    pub(crate) fn check_tag_change(&self, who: &str, old: &str, new: &str) -> ApiResult<()> {
        if self.allows(who, "/", "Sys.Modify") {
            return Ok(());
        }
        let is_free =
            self.option_members("user-tag-access").text("user-allow").is_none_or(|mode| mode == "free");
        let is_allowed =
            |tag: &str| !self.is_registered(tag) && (is_free || self.allowed_tags(who).contains(tag));
        let [old, new]: [BTreeSet<_>; 2] = [old, new].map(|list| split_list(list).collect());
        match old.symmetric_difference(&new).find(|tag| !is_allowed(tag)) {
            Some(tag) => Err(ApiError::forbidden(&format!("/, Sys.Modify for modifying tag '{tag}'"))),
            None => Ok(()),
        }
    }

    fn is_registered(&self, tag: &str) -> bool {
        split_list(self.options.text("registered-tags").unwrap_or_default())
            .any(|registered| registered == tag)
    }

    fn option_members(&self, option: &str) -> Props {
        Props::parse(self.options.text(option).unwrap_or_default(), "")
    }
}
