//! The log on stderr. A client may never read that, so lines are dropped rather than waited for.

use std::{
    io::{self, Write},
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc::{SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

use tracing_subscriber::{filter::Targets, layer::SubscriberExt};

const MOST_LINES_WAITING: usize = 1024;
const TIME_TO_FLUSH: Duration = Duration::from_millis(250);

static LINES_WAITING: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn start(level: tracing::Level) {
    let logger = tracing_subscriber::fmt().with_writer(|| Queue).with_target(false);
    let logger = logger.with_max_level(tracing::Level::DEBUG).finish();
    // Only our own events: at its lower levels the MCP library logs whole calls, passwords and all.
    let _ = tracing::subscriber::set_global_default(
        logger.with(Targets::new().with_target("proxmox_mcp", level)),
    );
}

/// Gives the last lines a moment to get out before the process exits.
pub(crate) fn flush() {
    let began = Instant::now();
    while LINES_WAITING.load(SeqCst) > 0 && began.elapsed() < TIME_TO_FLUSH {
        std::thread::sleep(Duration::from_millis(1));
    }
}

struct Queue;

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        static LINES: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
        let lines = LINES.get_or_init(|| {
            let (sender, lines) = sync_channel::<Vec<u8>>(MOST_LINES_WAITING);
            // Without the thread the channel is closed, and every line is dropped.
            let _ = std::thread::Builder::new().spawn(move || {
                for line in lines {
                    let _ = io::stderr().write_all(&line);
                    LINES_WAITING.fetch_sub(1, SeqCst);
                }
            });
            sender
        });
        LINES_WAITING.fetch_add(1, SeqCst);
        if lines.try_send(line.to_vec()).is_err() {
            LINES_WAITING.fetch_sub(1, SeqCst);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
