//! A VM's VNC server (RFC 6143), with a drawn screen. It sends raw pixels of 32 bits, which every client takes.

use std::io;

use des::Des;
use des::cipher::{BlockCipherEncrypt, KeyInit};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::emulator::Shared;
use crate::journal::Effect;
use crate::state::console::{Keyboard, Proxy};
use crate::state::guest::{GuestRef, Power};

const COLUMNS: usize = 80;
const ROWS: usize = 25;
/// The font's width and height.
const CELL: usize = 8;
const SIZE: [[u8; 2]; 2] = [((COLUMNS * CELL) as u16).to_be_bytes(), ((ROWS * CELL) as u16).to_be_bytes()];
const PASSWORD_LOGIN: u8 = 2;
/// 32 bits a pixel, 24 in use, little-endian, true colour, 255 levels of each, at bits 16, 8 and 0.
const PIXEL_FORMAT: [u8; 16] = [32, 24, 0, 1, 0, 255, 0, 255, 0, 255, 16, 8, 0, 0, 0, 0];
/// Grey, which is the same in any order of the colours.
const INK: u8 = 0xcc;

pub(super) async fn serve(mut client: DuplexStream, proxy: &Proxy, shared: &Shared) -> io::Result<()> {
    let real = {
        let state = shared.state();
        let guest =
            state.guest(&proxy.guest).ok().filter(|guest| guest.is_running() && state.is_online(&guest.node));
        guest.filter(|_| proxy.is_plain).ok_or(io::ErrorKind::ConnectionReset)?.vnc.clone()
    };
    let enter = || shared.state().journal.effects.push(Effect::guest_accessed(proxy.guest.vmid));
    if let Some(real) = real {
        enter();
        return crate::system::relay_to_socket(client, real.socket.as_ref()).await;
    }
    log_in(&mut client, proxy).await?;
    enter();
    let _shares_the_screen = client.read_u8().await?;
    client.write_all(&[SIZE.as_flattened(), &PIXEL_FORMAT, &4_u32.to_be_bytes(), b"QEMU"].concat()).await?;
    let (mut keyboard, mut shown) = (Keyboard::default(), None);
    loop {
        match client.read_u8().await? {
            0 => drop(read::<19>(&mut client).await?),
            2 => {
                let [_, count @ ..] = read::<3>(&mut client).await?;
                client.read_exact(&mut vec![0; 4 * usize::from(u16::from_be_bytes(count))]).await?;
            }
            3 => {
                let wants_only_changes = read::<9>(&mut client).await?[0] != 0;
                let text = Some(text_on_screen(shared, &proxy.guest)?);
                if !wants_only_changes || text != shown {
                    shown = text;
                    // One rectangle, at the origin, in the raw encoding.
                    let header = [&[0, 0, 0, 1, 0, 0, 0, 0], SIZE.as_flattened(), &[0; 4]].concat();
                    client.write_all(&[header, draw(shown.as_deref().unwrap_or_default())].concat()).await?;
                }
            }
            4 => {
                let [is_down, _, _, keysym @ ..] = read::<7>(&mut client).await?;
                let Some(text) = keyboard.event(u32::from_be_bytes(keysym), is_down != 0) else { continue };
                let mut state = shared.state();
                if let Some(guest) =
                    state.guest_mut(&proxy.guest).ok().filter(|guest| guest.status == Power::Running)
                {
                    guest.type_text(&text);
                }
                state.commit();
            }
            5 => drop(read::<5>(&mut client).await?),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

async fn log_in(client: &mut DuplexStream, proxy: &Proxy) -> io::Result<()> {
    client.write_all(b"RFB 003.008\n").await?;
    read::<12>(client).await?;
    client.write_all(&[1, PASSWORD_LOGIN]).await?;
    let chosen = client.read_u8().await?;
    let digest = ring::digest::digest(&ring::digest::SHA256, proxy.ticket.as_bytes());
    let challenge = &digest.as_ref()[..16];
    client.write_all(challenge).await?;
    // The key is the password's first eight bytes, each with its bits reversed.
    let key: [u8; 8] = std::array::from_fn(|index| {
        proxy.password.as_bytes().get(index).map_or(0, |byte| byte.reverse_bits())
    });
    let encrypt = |half: &[u8; 8]| {
        let mut block = (*half).into();
        Des::new(&key.into()).encrypt_block(&mut block);
        block
    };
    let expected: Vec<u8> = challenge.as_chunks::<8>().0.iter().flat_map(encrypt).collect();
    if chosen == PASSWORD_LOGIN && read::<16>(client).await? == *expected {
        return client.write_u32(0).await;
    }
    let reason = b"Authentication failed";
    client
        .write_all(&[&1_u32.to_be_bytes()[..], &(reason.len() as u32).to_be_bytes(), reason].concat())
        .await?;
    Err(io::ErrorKind::PermissionDenied.into())
}

async fn read<const N: usize>(client: &mut DuplexStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

fn text_on_screen(shared: &Shared, at: &GuestRef) -> io::Result<String> {
    let state = shared.state();
    let guest =
        state.guest(at).ok().filter(|guest| guest.is_running()).ok_or(io::ErrorKind::ConnectionReset)?;
    let name = guest.name(at.kind, at.vmid);
    Ok(format!("{at} ({name}), emulated by fake-pve\n\n{name} login: {}", guest.typed))
}

/// The last lines of the text that fit.
fn draw(text: &str) -> Vec<u8> {
    let wrapped = text
        .split('\n')
        .flat_map(|line| line.as_bytes().chunks(COLUMNS).chain(line.is_empty().then_some(&[][..])));
    let lines: Vec<_> = wrapped.collect();
    let mut pixels = vec![0; 4 * COLUMNS * CELL * ROWS * CELL];
    for (row, line) in lines[lines.len().saturating_sub(ROWS)..].iter().enumerate() {
        for (column, byte) in line.iter().enumerate() {
            let glyph = font8x8::legacy::BASIC_LEGACY.get(usize::from(*byte)).into_iter().flatten();
            for (y, bits) in glyph.enumerate() {
                for x in (0..CELL).filter(|x| bits >> x & 1 == 1) {
                    let place = (row * CELL + y) * COLUMNS * CELL + column * CELL + x;
                    pixels[4 * place..][..4].fill(INK);
                }
            }
        }
    }
    pixels
}
