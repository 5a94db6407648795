//! The members of a VM drive's property string.

use crate::api::param::{Param, alias, choice, flag, formatted, group, int, number, text};
use crate::state::values::Version::V8;

/// Every key that can hold a VM's drive.
pub(crate) const DRIVE_KEYS: &str = "ide[n] scsi[n] virtio[n] sata[n] efidisk0 tpmstate0";

pub(crate) const VOLUME: &[Param] = &[
    formatted("file", "pve-volume-id-or-qm-path").default_key().required(),
    alias("volume", "file", None),
    formatted("size", "disk-size"),
];
pub(crate) const IMAGE_FORMAT: Param = choice("format", "raw qcow qed qcow2 vmdk cloop");

pub(crate) const IDE: &[Param] = &[group(SATA), formatted("model", "urlencoded").max_len(120)];
pub(crate) const SATA: &[Param] = &[group(ANY_BUS), flag("ssd"), text("wwn").pattern("0x[0-9a-fA-F]{16}")];
pub(crate) const VIRTIO: &[Param] = &[group(ANY_BUS), flag("iothread"), flag("ro")];
pub(crate) const SCSI: &[Param] = &[
    group(SATA),
    flag("iothread"),
    text("product").pattern(r"[\w\s-]{0,16}"),
    int("queues").min(2),
    flag("ro"),
    flag("scsiblock"),
    text("vendor").pattern(r"[\w\s-]{0,8}"),
];

const ANY_BUS: &[Param] = &[
    group(VOLUME),
    IMAGE_FORMAT,
    choice("aio", "native threads io_uring"),
    flag("backup"),
    choice("cache", "none writethrough writeback unsafe directsync"),
    flag("detect_zeroes"),
    choice("discard", "ignore on"),
    choice("media", "cdrom disk"),
    flag("replicate"),
    choice("rerror", "ignore report stop"),
    formatted("serial", "urlencoded").max_len(60),
    flag("shared"),
    flag("snapshot"),
    choice("werror", "enospc ignore report stop"),
    group(&[int("cyls"), int("heads"), int("secs"), choice("trans", "none lba auto")]).only(V8),
    group(THROTTLES),
];

const THROTTLES: &[Param] = &[
    group(&[int("bps"), int("bps_rd"), int("bps_wr"), int("iops"), int("iops_rd"), int("iops_wr")]),
    group(&[int("iops_max"), int("iops_rd_max"), int("iops_wr_max")]),
    group(&[number("mbps"), number("mbps_rd"), number("mbps_wr")]),
    group(&[number("mbps_max"), number("mbps_rd_max"), number("mbps_wr_max")]),
    int("bps_max_length").min(1),
    int("bps_rd_max_length").min(1),
    int("bps_wr_max_length").min(1),
    int("iops_max_length").min(1),
    int("iops_rd_max_length").min(1),
    int("iops_wr_max_length").min(1),
    alias("bps_rd_length", "bps_rd_max_length", None),
    alias("bps_wr_length", "bps_wr_max_length", None),
    alias("iops_rd_length", "iops_rd_max_length", None),
    alias("iops_wr_length", "iops_wr_max_length", None),
];
