//! The simplest zip archive, in which the backup server sends a folder: no compression, and no times.

/// A name that ends in a slash is a folder's.
pub(super) fn pack<'a>(entries: impl Iterator<Item = (String, &'a [u8])>) -> Vec<u8> {
    let mut archive: Vec<u8> = Vec::new();
    let mut directory: Vec<u8> = Vec::new();
    let mut count = 0_u16;
    for (name, content) in entries {
        let mut checksum = flate2::Crc::new();
        checksum.update(content);
        let size = (content.len() as u32).to_le_bytes();
        // Version 2.0, names in UTF-8, stored as it is, dated 1980-01-01.
        let mut header = vec![20, 0, 0, 8, 0, 0, 0, 0, 33, 0];
        header.extend([checksum.sum().to_le_bytes(), size, size].concat());
        header.extend((name.len() as u16).to_le_bytes());
        header.extend([0, 0]);
        let offset = (archive.len() as u32).to_le_bytes();
        directory.extend([&b"PK\x01\x02\x14\x00"[..], &header, &[0; 10], &offset, name.as_bytes()].concat());
        archive.extend([&b"PK\x03\x04"[..], &header, name.as_bytes(), content].concat());
        count = count.saturating_add(1);
    }
    let [length, start] = [directory.len(), archive.len()].map(|bytes| (bytes as u32).to_le_bytes());
    let count = count.to_le_bytes();
    [&archive[..], &directory, b"PK\x05\x06\0\0\0\0", &count, &count, &length, &start, &[0, 0]].concat()
}
