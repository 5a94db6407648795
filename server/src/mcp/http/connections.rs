//! Each client's share of the server's connections, so that none can shut the others out by holding streams open.

use std::sync::Arc;

use parking_lot::Mutex;

/// Well below the usual limit of 1,024 open files. More wait until one closes.
pub(super) const MOST_CONNECTIONS: usize = 512;

/// How many connections each client holds, by its place in the list of clients.
#[derive(Clone)]
pub(super) struct Shares(Arc<Mutex<Vec<usize>>>);

/// An open connection. It counts for the client whose key came last on it, since a proxy may use it for several.
pub(super) struct Connection {
    shares: Shares,
    client: Mutex<Option<usize>>,
}

impl Shares {
    pub(super) fn new(clients: usize) -> Self {
        Self(Arc::new(Mutex::new(vec![0; clients])))
    }

    pub(super) fn connection(&self) -> Connection {
        Connection { shares: self.clone(), client: Mutex::default() }
    }
}

impl Connection {
    /// False if the client has its share already: three quarters of the connections that the other clients leave.
    pub(super) fn count_for(&self, client: usize) -> bool {
        if *self.client.lock() == Some(client) {
            return true;
        }
        self.release();
        let mut held = self.shares.0.lock();
        let of_others = held.iter().sum::<usize>() - held[client];
        if held[client] >= (MOST_CONNECTIONS.saturating_sub(of_others) * 3 / 4).max(1) {
            return false;
        }
        held[client] += 1;
        *self.client.lock() = Some(client);
        true
    }

    fn release(&self) {
        let client = self.client.lock().take();
        if let Some(client) = client {
            self.shares.0.lock()[client] -= 1;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.release();
    }
}
