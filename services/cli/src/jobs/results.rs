//! What a wait prints as jobs end: at once, or in the order of the input.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, IsTerminal, Write},
};

use plimsoll_client::Client;
use plimsoll_protocol::{
    JobId,
    api::{Job, JobState, Stream},
};

use super::{outcome, progress::Progress, relay::remark_on_loss};
use crate::show;

/// Results that are ahead of their turn are kept up to this size. The rest are asked for again.
const MAX_KEPT: usize = 64 << 20;
/// Roughly what a result takes beside its output.
const RESULT_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Format {
    Nothing,
    State,
    Json,
    Output,
}

enum Early {
    Kept(Box<Job>),
    Dropped,
    /// There is no such job.
    Unknown,
}

pub(super) struct Results<'a> {
    client: &'a Client,
    format: Format,
    /// The jobs still to be printed, if their order matters.
    order: Option<VecDeque<JobId>>,
    early: HashMap<JobId, Early>,
    kept: usize,
    /// Whether some stdout was forgotten before it could be printed.
    has_gap: bool,
}

fn weight(job: &Job) -> usize {
    match &job.state {
        JobState::Finished(done) => RESULT_BYTES + done.stdout.data.len() + done.stderr.data.len(),
        _ => RESULT_BYTES,
    }
}

impl<'a> Results<'a> {
    /// `order` has each id once.
    pub(super) fn new(client: &'a Client, format: Format, order: Option<Vec<JobId>>) -> Self {
        let (order, early) = (order.map(VecDeque::from), HashMap::new());
        Self {
            client,
            format,
            order,
            early,
            kept: 0,
            has_gap: false,
        }
    }

    pub(super) fn prints(&self) -> bool {
        self.format != Format::Nothing
    }

    pub(super) fn has_gap(&self) -> bool {
        self.has_gap
    }

    /// A job's output may end in the middle of a line, which a bar would then overwrite.
    pub(super) fn allows_a_bar(&self) -> bool {
        self.format != Format::Output || !io::stdout().is_terminal()
    }

    pub(super) async fn ended(
        &mut self,
        id: JobId,
        job: Option<Job>,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        if self.order.is_none() {
            return match job {
                Some(job) => self.print(&job, progress).await,
                None => Ok(()),
            };
        }
        let early = match job {
            Some(job) if self.kept < MAX_KEPT => {
                self.kept += weight(&job);
                Early::Kept(Box::new(job))
            }
            Some(_) => Early::Dropped,
            None => Early::Unknown,
        };
        self.early.insert(id, early);
        while let Some((id, early)) = self.next_in_turn() {
            let job = match early {
                Early::Kept(job) => {
                    self.kept -= weight(&job);
                    *job
                }
                Early::Dropped => self.client.wait(&id).await?,
                Early::Unknown => continue,
            };
            self.print(&job, progress).await?;
        }
        Ok(())
    }

    fn next_in_turn(&mut self) -> Option<(JobId, Early)> {
        let order = self.order.as_mut()?;
        let early = self.early.remove(order.front()?)?;
        Some((order.pop_front()?, early))
    }

    async fn print(&mut self, job: &Job, progress: &Progress) -> anyhow::Result<()> {
        match (self.format, &job.state) {
            (Format::State, _) => {
                progress.print(|| show::line(format!("{} {}", job.id, outcome::state(job))))?
            }
            (Format::Json, _) => progress.print(|| show::json(job))?,
            (Format::Output, JobState::Finished(done)) => {
                for (stream, output) in Stream::BOTH.into_iter().zip([&done.stdout, &done.stderr]) {
                    if output.truncated {
                        self.print_whole(&job.id, stream, progress).await?;
                    } else if !output.data.is_empty() {
                        progress.suspend(|| write(stream, &output.data))?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn print_whole(
        &mut self,
        id: &JobId,
        stream: Stream,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        let (mut logs, mut printed) = (self.client.logs(id, stream).follow(), 0);
        while let Some(piece) = logs.next().await? {
            progress.suspend(|| {
                self.has_gap |= remark_on_loss(id, stream, printed, &piece);
                write(stream, &piece.data.0)
            })?;
            printed = piece.next;
        }
        Ok(())
    }
}

fn write(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and(io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(bytes),
    }
}
