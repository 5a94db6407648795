//! Values as the text of a request's parameter.

use super::Vmid;

/// A value as Proxmox takes it in a request.
pub trait Param {
    fn text(&self) -> Option<String>;
}

impl Param for bool {
    fn text(&self) -> Option<String> {
        Some(u8::from(*self).to_string())
    }
}

impl<T: Param> Param for Option<T> {
    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

impl<T: Param + ?Sized> Param for &T {
    fn text(&self) -> Option<String> {
        (**self).text()
    }
}

macro_rules! displayed_params {
    ($($type:ty),+) => {$(
        impl Param for $type {
            fn text(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )+};
}
displayed_params!(str, String, i32, i64, u32, u64, usize, f64, Vmid);
