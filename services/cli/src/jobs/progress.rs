//! How far a wait has got: a bar on a terminal, and a plain line now and then elsewhere.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use tokio::time::Interval;

use crate::show;

const REDRAW: Duration = Duration::from_millis(250);
/// Between plain lines, which are written only when there is news.
const REPORT: Duration = Duration::from_secs(10);

pub(super) struct Progress {
    bar: ProgressBar,
    ticks: Interval,
    start: Instant,
    total: u64,
    failed: u64,
    reported: u64,
}

impl Progress {
    pub(super) fn new(total: usize, with_bar: bool) -> Self {
        let template = "{wide_bar} {pos}/{len}{msg}{pace}";
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let style = style.with_key(
            "pace",
            |state: &ProgressState, out: &mut dyn std::fmt::Write| {
                if state.pos() > 0 {
                    let left = show::seconds(state.eta().as_secs_f64().max(1.0));
                    let _ = write!(out, ", {:.1}/s, {left} left", state.per_sec());
                }
            },
        );
        let bar = ProgressBar::new(total as u64).with_style(style);
        if !with_bar {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        let mut ticks = tokio::time::interval(if bar.is_hidden() { REPORT } else { REDRAW });
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        ticks.reset();
        Self {
            bar,
            ticks,
            start: Instant::now(),
            total: total as u64,
            failed: 0,
            reported: 0,
        }
    }

    /// Counts a job, which failed if there is a complaint.
    pub(super) fn ended(&mut self, complaint: Option<String>) {
        let Some(complaint) = complaint else {
            return self.bar.inc(1);
        };
        self.failed_likewise();
        self.bar.suspend(|| show::remark(complaint));
    }

    /// Counts a job that failed for a reason which has been told.
    pub(super) fn failed_likewise(&mut self) {
        self.bar.inc(1);
        self.failed += 1;
        self.bar.set_message(format!(", {} failed", self.failed));
    }

    /// Writes to stdout, above the bar.
    pub(super) fn print<T>(&self, write: impl FnOnce() -> T) -> T {
        match io::stdout().is_terminal() {
            true => self.bar.suspend(write),
            false => write(),
        }
    }

    /// Writes to stdout or stderr, above the bar.
    pub(super) fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }

    /// Cancel-safe.
    pub(super) async fn keep_showing(&mut self) {
        self.ticks.tick().await;
        self.bar.tick();
        let ended = self.bar.position();
        if self.bar.is_hidden() && std::mem::replace(&mut self.reported, ended) != ended {
            show::remark(self.summary());
        }
    }

    /// Prints the summary, and returns how many jobs failed.
    pub(super) fn finish(self) -> u64 {
        let summary = self.summary();
        self.bar.finish_and_clear();
        show::remark(summary);
        self.failed
    }

    fn summary(&self) -> String {
        let (succeeded, total) = (
            self.bar.position() - self.failed,
            show::count(self.total, "job"),
        );
        let time = show::seconds(self.start.elapsed().as_secs_f64());
        match self.failed {
            0 => format!("{succeeded} of {total} succeeded in {time}"),
            failed => format!("{succeeded} of {total} succeeded and {failed} did not, in {time}"),
        }
    }
}
