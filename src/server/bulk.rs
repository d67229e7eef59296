//! Moves a connection to a thread for bulk transfers while a large body arrives on it.
//!
//! A body is decrypted by whichever thread polls its connection. If that were one that serves reviews, a few large
//! uploads would keep them all busy.

use axum::{body::HttpBody, extract::Request};
use tokio::{runtime, sync::watch};

use super::budget::ALLOWANCE;

/// Each request has that of its connection among its extensions.
#[derive(Clone, Default)]
pub(super) struct BulkSwitch(watch::Sender<bool>);

/// Turns the switch off when it is dropped.
pub(super) struct BulkTransfer(BulkSwitch);

impl BulkSwitch {
    pub fn turn_on_if_large(request: &Request) -> Option<BulkTransfer> {
        if request.body().size_hint().exact().is_some_and(|size| size <= ALLOWANCE as u64) {
            return None;
        }
        let switch = request.extensions().get::<Self>()?;
        switch.0.send_replace(true);
        Some(BulkTransfer(switch.clone()))
    }

    /// Polls `connection` to its end: on `bulk` while the switch is on, and otherwise in this task.
    pub async fn drive(&self, connection: impl Future<Output = ()> + Send + 'static, bulk: &runtime::Handle) {
        let mut connection = Box::pin(connection);
        while self.poll_while(false, &mut connection).await {
            let switch = self.clone();
            let moved = bulk.spawn(async move { switch.poll_while(true, &mut connection).await.then_some(connection) });
            let Ok(Some(back)) = moved.await else { return };
            connection = back;
        }
    }

    /// Returns whether the connection is still open.
    async fn poll_while(&self, is_on: bool, connection: impl Future<Output = ()>) -> bool {
        let mut changes = self.0.subscribe();
        tokio::select! {
            biased;
            _ = changes.wait_for(|now| *now != is_on) => true,
            () = connection => false,
        }
    }
}

impl Drop for BulkTransfer {
    fn drop(&mut self) {
        self.0.0.send_replace(false);
    }
}
