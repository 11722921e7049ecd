//! One end of the socket between the agent and the warden. It never blocks.

use std::io::{self, ErrorKind};

use serde::{Serialize, de::DeserializeOwned};

/// After a burst, buffers give back their capacity beyond this.
const KEPT_CAPACITY: usize = 128 << 10;
const READ_BYTES: usize = 64 << 10;

/// Its buffers are bounded by the number of attempts, each of which says a few things once.
pub(super) struct Lines {
    chunk: Box<[u8]>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

impl Lines {
    pub(super) fn new() -> Self {
        Self {
            chunk: vec![0; READ_BYTES].into(),
            incoming: Vec::new(),
            outgoing: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, message: &impl Serialize) {
        serde_json::to_writer(&mut self.outgoing, message).expect("messages are plain data");
        self.outgoing.push(b'\n');
    }

    /// Writes as much as the socket takes. Returns whether that was everything.
    pub(super) fn flush(
        &mut self,
        mut write: impl FnMut(&[u8]) -> io::Result<usize>,
    ) -> io::Result<bool> {
        while !self.outgoing.is_empty() {
            match write(&self.outgoing) {
                Ok(written) => drop(self.outgoing.drain(..written)),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(cause) => return Err(cause),
            }
        }
        self.outgoing.shrink_to(KEPT_CAPACITY);
        Ok(true)
    }

    /// Where to read into, before [`Lines::parse`].
    pub(super) fn chunk(&mut self) -> &mut [u8] {
        &mut self.chunk
    }

    /// Adds the messages that the `read` bytes in the chunk complete. None means the end.
    pub(super) fn parse<T: DeserializeOwned>(
        &mut self,
        read: usize,
        into: &mut Vec<T>,
    ) -> io::Result<()> {
        if read == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        for piece in self.chunk[..read].split_inclusive(|byte| *byte == b'\n') {
            self.incoming.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                into.push(serde_json::from_slice(&self.incoming)?);
                self.incoming.clear();
                self.incoming.shrink_to(KEPT_CAPACITY);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn read<T: DeserializeOwned>(bytes: &[u8], step: usize) -> io::Result<Vec<T>> {
        let (mut lines, mut messages) = (Lines::new(), Vec::new());
        for piece in bytes.chunks(step) {
            lines.chunk()[..piece.len()].copy_from_slice(piece);
            lines.parse(piece.len(), &mut messages)?;
        }
        Ok(messages)
    }

    proptest! {
        #[test]
        fn any_text_arrives_however_the_socket_cuts_it(
            texts in vec("(\\PC|[\n\"\\\\\\x00]){0,20}", 0..8),
            (written, step) in (1..40usize, 1..40usize),
        ) {
            let (mut lines, socket) = (Lines::new(), RefCell::new(Vec::new()));
            texts.iter().for_each(|text| lines.push(text));
            let write = |bytes: &[u8]| {
                io::Write::write(&mut *socket.borrow_mut(), &bytes[..bytes.len().min(written)])
            };
            prop_assert!(lines.flush(write).unwrap());
            prop_assert_eq!(read::<String>(&socket.borrow(), step).unwrap(), texts);
        }

        #[test]
        fn noise_is_an_error_once_its_line_ends(mut noise in vec(any::<u8>(), 0..200), step in 1..40usize) {
            noise.push(b'\n');
            prop_assert!(read::<crate::logic::Event>(&noise, step).is_err());
        }
    }
}
