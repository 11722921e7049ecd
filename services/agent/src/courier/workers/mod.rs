//! The pipes to the node's workers.
//!
//! The warden starts, measures and kills a worker as it does any job. But its pipes end here, in the
//! agent, which saves each warm job two wake-ups and a second encoding.

mod conversation;
mod protocol;
mod transcript;

use std::{
    collections::HashMap,
    io,
    os::{fd::OwnedFd, unix::fs::fchown},
    sync::Arc,
};

use plimsoll_wire::{Assignment, AttemptId};
use rustix::pipe::{PipeFlags, pipe_with};
use tokio::{
    net::unix::pipe::{Receiver, Sender},
    sync::mpsc,
    task::JoinSet,
};

use self::conversation::{Conversation, Pipes};
use crate::{
    logic::{End, Event, Exit, WorkerId},
    warden::{Notice, Places, Setup, kept_stdout},
};

/// What a conversation is told. No more than a job and an end are ever under way.
enum Word {
    Serve(Arc<Assignment>),
    Dismiss,
    Exited(Box<Exit>),
}

/// What a conversation tells.
#[expect(clippy::large_enum_variant, reason = "nearly all are notices")]
pub(super) enum News {
    Notice(Notice),
    /// It has broken the protocol, and is to be killed.
    Condemned(WorkerId),
}

/// What all conversations share.
struct Site {
    news: mpsc::UnboundedSender<News>,
    places: Places,
    kept_output: usize,
}

impl Site {
    fn tell(&self, notice: Notice) {
        let _ = self.news.send(News::Notice(notice));
    }

    fn tell_exit(&self, id: AttemptId, exit: Exit) {
        self.tell(Notice::Event(Event::Exited(id, exit)));
    }

    fn kill(&self, worker: WorkerId) {
        let _ = self.news.send(News::Condemned(worker));
    }

    fn kept_stdout(&self, attempt: AttemptId) -> usize {
        kept_stdout(self.kept_output, attempt)
    }
}

/// The workers of one warden.
pub(super) struct Workers {
    site: Arc<Site>,
    pub news: mpsc::UnboundedReceiver<News>,
    words: HashMap<WorkerId, mpsc::UnboundedSender<Word>>,
    conversations: JoinSet<()>,
}

impl Workers {
    pub(super) fn new(setup: &Setup) -> Self {
        let (sender, news) = mpsc::unbounded_channel();
        let site = Site {
            news: sender,
            places: setup.places.clone(),
            kept_output: setup.kept_output,
        };
        Self {
            site: Arc::new(site),
            news,
            words: HashMap::new(),
            conversations: JoinSet::new(),
        }
    }

    /// Returns the ends of the pipes that the worker gets: for its prints, and its descriptors 3 and 4.
    pub(super) fn open(
        &mut self,
        id: WorkerId,
        process: &Assignment,
        owner: Option<u32>,
    ) -> Option<[OwnedFd; 3]> {
        let (ours, theirs) = match pipes(owner) {
            Ok(ends) => ends,
            Err(cause) => {
                self.end(
                    id.tree(),
                    End::CannotStart(format!("cannot open a pipe: {cause}")),
                );
                return None;
            }
        };
        let scratch = || self.site.places.work(id.tree());
        let folder = process.launch.cwd.as_ref().map_or_else(scratch, Into::into);
        let (sender, words) = mpsc::unbounded_channel();
        while self.conversations.try_join_next().is_some() {}
        let conversation = Conversation::new(id, self.site.clone(), ours, folder, owner);
        self.conversations.spawn(conversation.run(words));
        self.words.insert(id, sender);
        Some(theirs)
    }

    pub(super) fn serve(&self, id: WorkerId, job: Arc<Assignment>) {
        match self.words.get(&id) {
            Some(words) => drop(words.send(Word::Serve(job))),
            None => self.end(job.attempt, End::WorkerLeft),
        }
    }

    pub(super) fn dismiss(&self, id: WorkerId) {
        (self.words.get(&id)).inspect(|words| drop(words.send(Word::Dismiss)));
    }

    /// Its conversation passes this on, once it has read the last that the worker wrote.
    pub(super) fn on_exit(&mut self, id: WorkerId, exit: Exit) {
        (self.words.remove(&id)).inspect(|words| drop(words.send(Word::Exited(exit.into()))));
    }

    fn end(&self, id: AttemptId, end: End) {
        self.site.tell_exit(id, Exit::of(end));
    }
}

fn pipes(owner: Option<u32>) -> io::Result<(Pipes, [OwnedFd; 3])> {
    let pipe = || {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        if owner.is_some() {
            // Or the worker could not open it as `/dev/fd/3`.
            fchown(&reader, owner, None)?;
        }
        io::Result::Ok((reader, writer))
    };
    let (prints, requests, replies) = (pipe()?, pipe()?, pipe()?);
    let ours = Pipes {
        requests: Some(Sender::from_owned_fd(requests.1)?),
        replies: Some(Receiver::from_owned_fd(replies.0)?),
        prints: Some(Receiver::from_owned_fd(prints.0)?),
    };
    Ok((ours, [prints.1, requests.0, replies.1]))
}
