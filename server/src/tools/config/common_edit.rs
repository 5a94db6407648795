//! One edit for many guests of either kind.

use std::collections::BTreeMap;

use super::{
    UpdateContainerConfig, UpdateVmConfig,
    edit::{ConfigEdit, SharedArguments},
    members::SettingKey,
    result::EditResult,
};
use crate::tools::common::{FreeForm, prelude::*};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct CommonEdit {
    /// As in the config tools.
    #[schemars(with = "Option<FreeForm>")]
    set: Option<BTreeMap<SettingKey, Value>>,
    unset: Option<Vec<SettingKey>>,
}

impl CommonEdit {
    pub(crate) fn sets(&self) -> bool {
        self.set.as_ref().is_some_and(|set| !set.is_empty())
    }

    pub(crate) fn unsets(&self) -> bool {
        self.unset.as_ref().is_some_and(|unset| !unset.is_empty())
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.for_any_guest()?.check_not_empty()
    }

    /// Whether it is so for either kind of guest. An edit that is not valid is refused before any connection.
    pub(crate) fn is_destructive(&self) -> bool {
        let is_so =
            |edit: ConfigEdit| edit.is_destructive(GuestKind::Qemu) || edit.is_destructive(GuestKind::Lxc);
        self.for_any_guest().is_ok_and(is_so)
    }

    /// `None` for a guest that has these settings already.
    pub(crate) async fn plan_for(&self, pve: &Reader, guest: &Guest) -> Result<Option<(Step, EditResult)>> {
        let config = pve.model().read_object(guest.at(&["config"])).await?;
        let mut edit = self.for_guest(guest.vmid)?;
        let (write, result) = edit.prepare(pve, guest, &config).await?;
        let tool = guest.kind.pick(UpdateVmConfig::NAME, UpdateContainerConfig::NAME);
        Ok((!edit.is_met_by(&config)).then(|| (write.requires_tool(tool), result)))
    }

    /// Neither the edit's validity nor its tier depends on the guest.
    fn for_any_guest(&self) -> Result<ConfigEdit> {
        self.for_guest("100".parse()?)
    }

    fn for_guest(&self, vmid: Vmid) -> Result<ConfigEdit> {
        let mut arguments = SharedArguments::default();
        arguments.set = self.set.clone();
        arguments.unset = self.unset.clone();
        ConfigEdit::new(vmid, &[], arguments)
    }
}
