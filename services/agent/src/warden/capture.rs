//! Keeps the start and the end of what a job writes, in constant memory, and the whole of it in a
//! file once it is too long or too slow for the job's result to carry.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::Path,
};

use plimsoll_protocol::Output;
use plimsoll_wire::AttemptId;
use rustix::{
    fs::{OFlags, fcntl_setfl},
    pipe::{PipeFlags, pipe_with},
};

/// Output up to this long is kept whole, unless NATS allows only small messages. Of longer output,
/// half as much is kept of the start, and as much of the end.
pub(crate) const KEPT_OUTPUT: usize = 64 << 10;
/// A call has no log, so its reply carries this many times as much of stdout.
const CALL_FACTOR: usize = 8;
/// No more is read in one go, since a writer may never pause.
const LARGEST_PIPE: usize = 2 << 20;

/// How much of an attempt's stdout its result keeps, where other output is kept up to `kept_output`.
pub(crate) fn kept_stdout(kept_output: usize, attempt: AttemptId) -> usize {
    kept_output * if attempt.is_call() { CALL_FACTOR } else { 1 }
}

/// Our end of a job's stdout or stderr.
pub(super) struct Capture {
    /// `None` once every writer has closed it.
    pub(super) pipe: Option<OwnedFd>,
    kept: Kept,
    spool: Spool,
    spooled: u64,
}

enum Spool {
    Unopened,
    Open(File),
    Closed,
}

impl Capture {
    /// Also returns the job's end.
    pub(super) fn new(kept_output: usize) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        fcntl_setfl(&ours, OFlags::NONBLOCK)?;
        let capture = Self {
            pipe: Some(ours),
            kept: Kept::new(kept_output),
            spool: Spool::Unopened,
            spooled: 0,
        };
        Ok((capture, theirs))
    }

    /// Whether the next read must be left to [`Capture::spool`], so that no bytes are lost.
    pub(super) fn needs_disk(&self) -> bool {
        match self.spool {
            Spool::Unopened => self.kept.bytes >= self.kept.whole(),
            Spool::Open(_) => true,
            Spool::Closed => false,
        }
    }

    /// Whether it has output that only the job's result would pass on.
    pub(super) fn is_unshown(&self) -> bool {
        matches!(self.spool, Spool::Unopened) && self.kept.bytes > 0
    }

    pub(super) fn spooled(&self) -> u64 {
        self.spooled
    }

    /// Reads once, so that a job that floods cannot delay the rest. `Some(0)` is the end.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let room = match self.spool {
            Spool::Unopened => buffer
                .len()
                .min((self.kept.whole() - self.kept.bytes) as usize),
            _ => buffer.len(),
        };
        let read = rustix::io::read(self.pipe.as_ref()?, &mut buffer[..room]).ok()?;
        self.kept.push(&buffer[..read]);
        Some(read)
    }

    /// Reads what is left. Returns false if the rest [needs the disk](Capture::needs_disk).
    pub(super) fn drain(&mut self, buffer: &mut [u8]) -> bool {
        let mut left = LARGEST_PIPE;
        while !self.needs_disk() {
            match self.read(buffer) {
                Some(read) if read == buffer.len() && read < left => left -= read,
                _ => break,
            }
        }
        !self.needs_disk()
    }

    /// Empties the pipe into a file, which gets all output from the first byte up to `limit`.
    pub(super) fn spool(&mut self, path: &Path, limit: u64) {
        if matches!(self.spool, Spool::Unopened) {
            self.spool = create(path).map_or(Spool::Closed, Spool::Open);
            let (middle, end) = self.kept.end.as_slices();
            self.write(&[&self.kept.start, middle, end].concat(), limit);
        }
        // Not on the stack, whose pages each thread would keep for good.
        let (mut buffer, mut left) = (vec![0; KEPT_OUTPUT], LARGEST_PIPE);
        while left > 0 {
            match self.read(&mut buffer) {
                Some(0) => self.pipe = None,
                Some(read) => {
                    self.write(&buffer[..read], limit);
                    left = left.saturating_sub(read);
                }
                None => break,
            }
        }
    }

    /// A full disk ends the file as the limit does: the job goes on, and the loss shows in its log.
    fn write(&mut self, bytes: &[u8], limit: u64) {
        let Spool::Open(file) = &mut self.spool else {
            return;
        };
        let fitting = (bytes.len() as u64).min(limit - self.spooled);
        let written = file.write_all(&bytes[..fitting as usize]).is_ok();
        self.spooled += if written { fitting } else { 0 };
        if !written || self.spooled == limit {
            self.spool = Spool::Closed;
        }
    }

    pub(super) fn into_output(self) -> Output {
        self.kept.into_output()
    }
}

/// A job with a `cwd` has no scratch folder, so the warden's own may not exist yet.
fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = File::options();
    options.write(true).create_new(true).mode(0o600).open(path)
}

/// The start and the end of an output.
#[derive(Default)]
pub(crate) struct Kept {
    half: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    bytes: u64,
}

impl Kept {
    pub(crate) fn new(most: usize) -> Self {
        Self {
            half: most / 2,
            ..Self::default()
        }
    }

    fn whole(&self) -> u64 {
        2 * self.half as u64
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.bytes > self.whole()
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        let (start, rest) = bytes.split_at(bytes.len().min(self.half - self.start.len()));
        self.start.extend_from_slice(start);
        let rest = &rest[rest.len().saturating_sub(self.half)..];
        self.end
            .drain(..(self.end.len() + rest.len()).saturating_sub(self.half));
        self.end.extend(rest);
    }

    pub(crate) fn into_output(self) -> Output {
        let is_cut = self.is_cut();
        let (mut data, end) = (self.start, Vec::from(self.end));
        let mut end = end.as_slice();
        if is_cut {
            // A cut through a character must not turn text into binary.
            let whole = match str::from_utf8(&data) {
                Ok(_) => Some(data.len()),
                Err(cut) => cut.error_len().is_none().then_some(cut.valid_up_to()),
            };
            let skip = (0..4).find(|skip| str::from_utf8(&end[*skip..]).is_ok());
            if let Some((whole, skip)) = whole.zip(skip) {
                data.truncate(whole);
                end = &end[skip..];
            }
        }
        data.extend_from_slice(end);
        Output::new(data, self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HALF: usize = KEPT_OUTPUT / 2;

    fn keep(all: &[u8], piece: usize) -> Output {
        let mut kept = Kept::new(KEPT_OUTPUT);
        all.chunks(piece).for_each(|piece| kept.push(piece));
        kept.into_output()
    }

    #[test]
    fn text_stays_text_wherever_it_is_cut() {
        let output = keep("€".repeat(50_000).as_bytes(), 1000);
        assert!(output.truncated);
        assert_eq!(output.text(), Some("€".repeat(2 * (HALF / 3)).as_str()));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]
        #[test]
        fn keeps_the_start_and_the_end(length in 0..4 * HALF, piece in 100..3 * HALF) {
            let all: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
            let expected = match length > 2 * HALF {
                true => [&all[..HALF], &all[length - HALF..]].concat(),
                false => all.clone(),
            };
            prop_assert!(keep(&all, piece) == Output::new(expected, length as u64));
        }
    }
}
