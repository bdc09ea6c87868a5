//! The connections to one origin, and which request may use which.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, OnceCell};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connect::Transport;

/// FCM's limit, and the least that HTTP/2 recommends. Under a server's lower limit, the others wait their turn.
const REQUESTS_PER_CONNECTION: usize = 100;
/// Servers close an idle HTTP/1.1 connection after as little as two seconds, and give no notice. A request that crossed
/// that would fail, so a connection that has been idle for this long is not used again.
const LONGEST_HTTP1_IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Origin {
    connections: Vec<Arc<Connection>>,
    /// Whether the last open connection that was looked at was HTTP/1.1, as one that is still opening is then likely to
    /// be.
    speaks_http1: bool,
}

/// One connection, which is opened by the first request that needs it. Every request that uses it or waits for it holds
/// one `Arc` of it, so the count of references is its load.
#[derive(Default)]
pub struct Connection {
    pub(super) transport: OnceCell<Transport>,
    /// Whether its first request has started.
    pub(super) has_started: AtomicBool,
    /// Fires when that request has been answered or has failed, which lets the others start.
    pub(super) first_answered: CancellationToken,
    retired: AtomicBool,
    streams_in_use: AtomicUsize,
    /// Held by the request that is next to get a stream.
    next_in_line: tokio::sync::Mutex<()>,
    stream_freed: Notify,
    last_used_at: Mutex<Option<Instant>>,
}

/// One of a connection's streams, which is in use until this is dropped.
pub struct Stream<'a>(&'a Connection);

impl Origin {
    /// Returns a connection that has room for another request, which may be a new one.
    pub fn connection_with_room(&mut self) -> Arc<Connection> {
        self.connections.retain(|connection| !connection.is_retired());
        for connection in &self.connections {
            if connection.transport.initialized() {
                self.speaks_http1 = connection.is_http1();
            }
            if Arc::strong_count(connection) > if self.speaks_http1 { 1 } else { REQUESTS_PER_CONNECTION } {
                continue;
            } else if connection.is_likely_open() {
                return connection.clone();
            }
            connection.retire();
        }
        let connection = Arc::<Connection>::default();
        self.connections.push(connection.clone());
        connection
    }
}

impl Connection {
    /// Gives the connection no more requests, so that it closes when those in flight are done.
    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    pub fn is_http1(&self) -> bool {
        matches!(self.transport.get(), Some(Transport::Http1 { .. }))
    }

    fn is_likely_open(&self) -> bool {
        let last_used_at = || *self.last_used_at.lock().unwrap_or_else(PoisonError::into_inner);
        let is_stale = self.is_http1() && last_used_at().is_some_and(|at| at.elapsed() > LONGEST_HTTP1_IDLE);
        !is_stale && !self.transport.get().is_some_and(Transport::is_closed)
    }

    /// Waits until the server's limit allows another stream. hyper would wait too, but with the request's timeout
    /// running, and might send the request just as that ran out.
    pub async fn stream(&self) -> Stream<'_> {
        let _next = self.next_in_line.lock().await;
        let limit = || self.transport.get().and_then(Transport::stream_limit).unwrap_or(usize::MAX).max(1);
        while self.streams_in_use.load(Relaxed) >= limit() {
            self.stream_freed.notified().await;
        }
        self.streams_in_use.fetch_add(1, Relaxed);
        Stream(self)
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        if self.0.is_http1() {
            *self.0.last_used_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        self.0.streams_in_use.fetch_sub(1, Relaxed);
        self.0.stream_freed.notify_one();
    }
}
