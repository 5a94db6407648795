//! The simplest `.tar.zst`, in which the backup server sends a folder on request: no compression, and no times.

const RECORD: usize = 512;
const LONGEST_NAME: usize = 100;
const LARGEST_BLOCK: usize = 128 << 10;

/// A name that ends in a slash is a folder's.
pub(super) fn pack<'a>(entries: impl Iterator<Item = (String, &'a [u8])>) -> Vec<u8> {
    let mut archive = Vec::new();
    for (name, content) in entries {
        // GNU tar gives a long name in an entry of its own.
        if name.len() > LONGEST_NAME {
            append(&mut archive, "././@LongLink", b'L', format!("{name}\0").as_bytes());
        }
        append(&mut archive, &name, if name.ends_with('/') { b'5' } else { b'0' }, content);
    }
    archive.extend([0; 2 * RECORD]);
    framed(&archive)
}

fn append(archive: &mut Vec<u8>, name: &str, kind: u8, content: &[u8]) {
    let mut header: Vec<u8> = name.bytes().chain(std::iter::repeat(0)).take(LONGEST_NAME).collect();
    let mode = if kind == b'5' { 0o755 } else { 0o644 };
    // The mode, the owner, the group, the size, the time, and spaces while the checksum is worked out.
    header.extend(
        format!("{mode:07o}\0{0:07o}\0{0:07o}\0{1:011o}\0{0:011o}\0{2:8}", 0, content.len(), "").bytes(),
    );
    header.push(kind);
    header.extend([0; LONGEST_NAME]);
    header.extend(b"ustar  ");
    header.resize(RECORD, 0);
    let checksum: u32 = header.iter().copied().map(u32::from).sum();
    header[148..155].copy_from_slice(format!("{checksum:06o}\0").as_bytes());
    archive.extend(header);
    archive.extend(content);
    archive.resize(archive.len().next_multiple_of(RECORD), 0);
}

/// A Zstandard frame whose blocks hold the bytes as they are.
fn framed(bytes: &[u8]) -> Vec<u8> {
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0x58];
    let mut blocks = bytes.chunks(LARGEST_BLOCK).peekable();
    while let Some(block) = blocks.next() {
        let header = (block.len() << 3) | usize::from(blocks.peek().is_none());
        frame.extend(&header.to_le_bytes()[..3]);
        frame.extend(block);
    }
    frame
}
