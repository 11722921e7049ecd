//! Reading a body within limits, on one call and on all calls together.

use std::{fmt::Display, pin::pin, time::Duration};

use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::{
    sync::SemaphorePermit,
    time::{Instant, timeout_at},
};

use crate::{Gateway, problem::Problem, server::STALL};

/// Each byte extends the deadline by this much, so a caller must send 16 KiB a second. A slower one
/// could otherwise keep its memory for ever.
const PER_BYTE: Duration = Duration::from_micros(61);
/// Bytes of each call that are not counted. The limit on connections already bounds their sum.
const FREE: u64 = 16 << 10;

/// The memory that one call has taken for its inputs, until this is dropped.
pub(super) struct Allowance<'a> {
    gateway: &'a Gateway,
    permit: Option<SemaphorePermit<'a>>,
    taken: u64,
}

impl<'a> Allowance<'a> {
    pub(super) fn new(gateway: &'a Gateway) -> Self {
        Self {
            gateway,
            permit: None,
            taken: 0,
        }
    }

    /// Refuses early what is announced to be too large.
    pub(super) fn expect(&self, bytes: u64) -> Result<(), Problem> {
        let most = self.gateway.args.max_body;
        if self.taken.saturating_add(bytes) <= most.0 {
            return Ok(());
        }
        let detail = format!("a request and what it links to may take {most} (--max-body)");
        Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail))
    }

    /// Memory is taken as bytes arrive, so announcing a large body takes none.
    pub(super) async fn read<E: Display>(
        &mut self,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Vec<u8>, Problem> {
        let (mut body, mut bytes, start) = (pin!(body), Vec::new(), Instant::now());
        loop {
            let earned = start + PER_BYTE * bytes.len() as u32;
            let next = timeout_at(earned.min(Instant::now()) + STALL, body.next()).await;
            let slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly");
            let Some(piece) = next.map_err(slow)? else {
                return Ok(bytes);
            };
            let piece = piece.map_err(|e| Problem::bad_request(format!("cannot read it: {e}")))?;
            self.take(piece.len())?;
            bytes.extend_from_slice(&piece);
        }
    }

    /// Gives back all but so many bytes.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        let owed = bytes.saturating_sub(FREE as usize);
        if let Some(permit) = &mut self.permit {
            drop(permit.split(permit.num_permits().saturating_sub(owed)));
        }
    }

    fn take(&mut self, bytes: usize) -> Result<(), Problem> {
        self.expect(bytes as u64)?;
        // The start of each body is free, so that large uploads cannot shut out small calls.
        let owed = (self.taken + bytes as u64).saturating_sub(self.taken.max(FREE));
        self.taken += bytes as u64;
        if owed == 0 {
            return Ok(());
        }
        let permit = self.gateway.memory.try_acquire_many(owed as u32);
        let permit = permit.map_err(|_| Problem::unavailable("too many large requests at once"))?;
        match &mut self.permit {
            Some(taken) => taken.merge(permit),
            none => *none = Some(permit),
        }
        Ok(())
    }
}
