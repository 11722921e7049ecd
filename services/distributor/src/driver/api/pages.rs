//! `queue` and `kinds`, cut short where they would not fit one NATS message.

use plimsoll_protocol::api::{ApiError, Kinds, KindsRequest, Queue};
use serde::Serialize;

use super::Api;
use crate::{driver::encode, logic::views};

/// Leaves room in one NATS message for the row that crosses it.
pub(super) const PAGE_BYTES: usize = 512 << 10;

impl Api {
    pub(super) async fn queue(&self) -> Result<Queue, ApiError> {
        let mut queue = self.visit(|core| views::queue(&core.logic)).await?;
        queue.other_kinds += self.cut(&mut queue.kinds) as u64;
        Ok(queue)
    }

    pub(super) async fn kinds(&self, request: KindsRequest) -> Result<Kinds, ApiError> {
        let page = self.visit(move |core| views::kinds(&core.logic, request.cursor.as_deref()));
        let mut page = page.await?;
        if self.cut(&mut page.kinds) > 0 {
            page.cursor = page.kinds.last().map(|last| last.kind.clone());
        }
        Ok(page)
    }

    /// Returns how many rows it has dropped.
    pub(super) fn cut(&self, rows: &mut Vec<impl Serialize>) -> usize {
        let (all, most, mut bytes) = (rows.len(), self.bus.fit(PAGE_BYTES), 0);
        rows.retain(|row| {
            let has_room = bytes <= most;
            bytes += encode(row).len();
            has_room
        });
        all - rows.len()
    }
}
