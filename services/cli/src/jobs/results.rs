//! What a wait prints as jobs end: at once, or in the order of the input.

use std::{
    borrow::Cow,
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

/// For `--tag`: what begins the lines of a job, by its index in the input.
pub(super) type Tags = Box<dyn Fn(usize) -> String + Send + Sync>;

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
    tags: Option<Tags>,
    /// How many jobs have had their turn.
    turns: usize,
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
            tags: None,
            turns: 0,
        }
    }

    pub(super) fn tagged(self, tags: Option<Tags>) -> Self {
        Self { tags, ..self }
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
        self.turns += 1;
        Some((order.pop_front()?, early))
    }

    async fn print(&mut self, job: &Job, progress: &Progress) -> anyhow::Result<()> {
        match (self.format, &job.state) {
            (Format::State, _) => {
                progress.print(|| show::line(format!("{} {}", job.id, outcome::state(job))))?
            }
            (Format::Json, _) => progress.print(|| show::json(job))?,
            (Format::Output, JobState::Finished(done)) => {
                let tag = self
                    .tags
                    .as_ref()
                    .map(|tag| show::plain(&tag(self.turns - 1)));
                for (stream, output) in Stream::BOTH.into_iter().zip([&done.stdout, &done.stderr]) {
                    let mut lines = Lines::new(tag.as_deref());
                    if output.truncated {
                        self.print_whole(&job.id, stream, &mut lines, progress)
                            .await?;
                    } else if !output.data.is_empty() {
                        progress.suspend(|| write(stream, &lines.tag(&output.data)))?;
                    }
                    if lines.is_open {
                        progress.suspend(|| write(stream, b"\n"))?;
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
        lines: &mut Lines<'_>,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        let (mut logs, mut printed) = (self.client.logs(id, stream).follow(), 0);
        while let Some(piece) = logs.next().await? {
            progress.suspend(|| {
                self.has_gap |= remark_on_loss(id, stream, printed, &piece);
                write(stream, &lines.tag(&piece.data.0))
            })?;
            printed = piece.next;
        }
        Ok(())
    }
}

/// Output that comes in pieces, of which each line may get a tag.
struct Lines<'a> {
    tag: Option<&'a str>,
    /// Whether a line has its tag and not yet its end.
    is_open: bool,
}

impl<'a> Lines<'a> {
    fn new(tag: Option<&'a str>) -> Self {
        Self {
            tag,
            is_open: false,
        }
    }

    fn tag<'b>(&mut self, piece: &'b [u8]) -> Cow<'b, [u8]> {
        let Some(tag) = self.tag else {
            return piece.into();
        };
        let mut tagged = Vec::new();
        for line in piece.split_inclusive(|byte| *byte == b'\n') {
            if !self.is_open {
                tagged.extend([tag.as_bytes(), b"\t"].concat());
            }
            tagged.extend(line);
            self.is_open = !line.ends_with(b"\n");
        }
        tagged.into()
    }
}

fn write(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and(io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(bytes),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_gets_one_tag_however_it_is_cut_into_pieces() {
        let mut lines = super::Lines::new(Some("t"));
        let pieces = ["a\n\nb", "", "c\n", "d"].map(|piece| lines.tag(piece.as_bytes()));
        assert_eq!(pieces.concat(), b"t\ta\nt\t\nt\tbc\nt\td");
        assert!(lines.is_open);
    }
}
