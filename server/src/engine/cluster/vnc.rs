//! The client's side of a VNC connection to QEMU.

use std::time::Duration;

use tokio::{io::DuplexStream, time::timeout};
use vnc::{PixelFormat, VncClient, VncConnector, VncEncoding, VncError, VncEvent, X11Event};

pub(in crate::engine) use super::picture::{Png, Screen};

/// QEMU hands the guest one key event every 10 ms, or 12 on a busy host, and drops those that its queue cannot hold.
const TIME_PER_EVENT: Duration = Duration::from_millis(14);
const EVENTS_AT_ONCE: u32 = 40;

pub(in crate::engine) struct Viewer {
    client: VncClient,
    screen: Screen,
    /// Key events that QEMU may not have passed on yet.
    queued: u32,
}

impl Viewer {
    /// Ends when the first whole picture has come.
    pub(crate) async fn connect(stream: DuplexStream, password: String) -> Result<Self, VncError> {
        let connector = VncConnector::new(stream)
            .set_auth_method(std::future::ready(Ok(password)))
            .add_encoding(VncEncoding::Zrle)
            .add_encoding(VncEncoding::Raw)
            .add_encoding(VncEncoding::DesktopSizePseudo)
            .set_pixel_format(PixelFormat::rgba())
            // Or a person who has the console open would be thrown out.
            .allow_shared(true);
        let started = connector.build()?.try_start().await.map_err(|error| match error {
            // QEMU sends its reason as a C string, with the final NUL.
            VncError::General(reason) => VncError::General(reason.trim_end_matches('\0').to_owned()),
            other => other,
        });
        let client = started?.finish()?;
        let mut viewer = Self { client, screen: Screen::default(), queued: 0 };
        viewer.receive_whole().await?;
        Ok(viewer)
    }

    /// Presses the keys in order, and lets go of them in reverse.
    pub(crate) async fn press(&mut self, keysyms: &[u32]) -> Result<(), VncError> {
        if self.queued >= EVENTS_AT_ONCE {
            self.pause(Duration::ZERO).await?;
        }
        let (down, up) =
            (keysyms.iter().map(|key| (*key, true)), keysyms.iter().rev().map(|key| (*key, false)));
        for event in down.chain(up) {
            self.client.input(X11Event::KeyEvent(event.into())).await?;
            self.queued += 1;
        }
        Ok(())
    }

    /// Waits until the guest has had every key, and then for `longer`.
    pub(crate) async fn pause(&mut self, longer: Duration) -> Result<(), VncError> {
        let time = TIME_PER_EVENT * std::mem::take(&mut self.queued) + longer;
        let receive = async {
            loop {
                self.receive().await?;
            }
        };
        timeout(time, receive).await.unwrap_or(Ok(()))
    }

    /// Asks for the whole picture anew. Its coming shows that all keys before it have arrived.
    pub(crate) async fn refresh(&mut self) -> Result<(), VncError> {
        self.screen.mark_stale();
        self.client.input(X11Event::FullRefresh).await?;
        self.receive_whole().await
    }

    pub(crate) fn into_screen(self) -> Screen {
        self.screen
    }

    async fn receive_whole(&mut self) -> Result<(), VncError> {
        while !self.screen.is_fresh() {
            let was_resized = self.receive().await?;
            // The news of a new size was the answer to the last request.
            if was_resized {
                self.client.input(X11Event::FullRefresh).await?;
            }
        }
        Ok(())
    }

    /// Takes one event, and says whether it changed the size of the screen.
    async fn receive(&mut self) -> Result<bool, VncError> {
        match self.client.recv_event().await? {
            VncEvent::SetResolution(size) => {
                let had_size = self.screen.width > 0;
                self.screen = Screen::new(size.width.into(), size.height.into());
                return Ok(had_size);
            }
            VncEvent::RawImage(area, data) => self.screen.draw(area, &data),
            VncEvent::Error(cause) => return Err(VncError::General(cause)),
            _ => {}
        }
        Ok(false)
    }
}
