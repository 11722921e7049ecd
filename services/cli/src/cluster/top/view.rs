//! A snapshot as lines that fit a window.

use std::{cmp::Reverse, time::Duration};

use plimsoll_protocol::{
    FinalState, JobChange, NodeChange, NodeState, Size,
    api::{Capacity, Node, QueuedKind, WaitingGroup},
};

use super::Snapshot;
use crate::{
    cluster::{events, workers::Column},
    show,
};

/// From this width on there is room for bars, and from the next for sizes beside them.
const BARS_FROM: usize = 72;
const SIZES_FROM: usize = 120;
const BAR: usize = 8;
const KIND_WIDTH: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Tone {
    Plain,
    Heading,
    Trouble,
}

#[derive(Debug)]
pub(super) struct Line {
    pub tone: Tone,
    pub text: String,
}

fn line(trouble: bool, text: impl Into<String>) -> Line {
    let tone = if trouble { Tone::Trouble } else { Tone::Plain };
    Line {
        tone,
        text: text.into(),
    }
}

fn heading(text: impl Into<String>) -> Line {
    Line {
        tone: Tone::Heading,
        text: text.into(),
    }
}

pub(super) fn lines(
    snapshot: &Snapshot,
    stale: Option<Duration>,
    width: usize,
    height: usize,
) -> Vec<Line> {
    let mut lines = vec![summary(snapshot, stale)];
    let mut sections = vec![nodes(snapshot, width), queue(snapshot, width)];
    sections.extend((snapshot.owners.len() > 1).then(|| owners(snapshot)));
    let lists = sections.len();
    sections.push(latest(snapshot));
    // Each section takes a line in turn, so that none crowds out the others.
    let mut shares = vec![0; sections.len()];
    let mut room = height.saturating_sub(1 + sections.len());
    for round in 0..sections.iter().map(Vec::len).max().unwrap_or(0) {
        for (share, section) in shares.iter_mut().zip(&sections) {
            let takes = usize::from(room > 0 && round < section.len());
            (*share, room) = (*share + takes, room - takes);
        }
    }
    for (index, (mut section, share)) in sections.into_iter().zip(shares).enumerate() {
        if index < lists && share > 2 && share < section.len() {
            section[share - 1] = line(false, format!("and {} more", section.len() - share + 1));
        }
        lines.push(line(false, ""));
        lines.extend(section.into_iter().take(share));
    }
    lines.truncate(height);
    lines
        .iter_mut()
        .for_each(|line| line.text = show::cut(&line.text, width));
    lines
}

fn summary(snapshot: &Snapshot, stale: Option<Duration>) -> Line {
    if let Some(age) = stale {
        return line(
            true,
            format!("no answer for {}s: try `plimsoll doctor`", age.as_secs()),
        );
    }
    let (status, ended) = (&snapshot.status, snapshot.counters.finished);
    if let Some(trouble) = status.troubles.iter().find(|trouble| !trouble.mended) {
        return line(
            true,
            format!("{}: try `plimsoll doctor`", show::plain(&trouble.what)),
        );
    }
    let rate = snapshot
        .rate
        .map(|rate| format!(", {rate:.0} ending a second"));
    heading(format!(
        "{} running, {} queued, {}{}; {} succeeded, {} failed",
        status.running,
        status.queued,
        show::count(status.nodes, "node"),
        rate.unwrap_or_default(),
        ended.succeeded,
        ended.failed + ended.timed_out,
    ))
}

/// A table's lines, of which `trouble` marks some.
fn section(table: &str, trouble: impl Iterator<Item = bool>) -> Vec<Line> {
    let mut rows = table.lines();
    let first = rows.next().map(heading);
    first
        .into_iter()
        .chain(trouble.zip(rows).map(|(trouble, row)| line(trouble, row)))
        .collect()
}

fn nodes(snapshot: &Snapshot, width: usize) -> Vec<Line> {
    if snapshot.nodes.is_empty() {
        return vec![line(true, "no nodes: start one with `plimsoll agent`")];
    }
    let gauge = |used: f64, total: f64, whole: String| {
        let share = if total > 0.0 { used / total } else { 0.0 };
        let full = ((share * BAR as f64).round() as usize).min(BAR);
        let (bar, percent) = ("█".repeat(full) + &"░".repeat(BAR - full), share * 100.0);
        match width {
            SIZES_FROM.. => format!("{bar} {percent:3.0}% of {whole}"),
            BARS_FROM.. => format!("{bar} {percent:3.0}%"),
            _ => format!("{percent:.0}%"),
        }
    };
    let space = |c: Capacity<Size>| gauge(c.used.0 as f64, c.total.0 as f64, c.total.to_string());
    let mut nodes: Vec<&Node> = snapshot.nodes.iter().collect();
    nodes.sort_by_key(|node| node.state == NodeState::Ready);
    let workers = Column::of(&snapshot.nodes);
    let rows = nodes.iter().map(|node| {
        [
            show::cut(node.name.as_str(), width / 5),
            node.state.to_string(),
            node.jobs.to_string(),
            workers.cell(node),
            gauge(
                node.cpus.used,
                node.cpus.total,
                format!("{:.1}", node.cpus.total),
            ),
            space(node.memory),
            space(node.disk),
        ]
    });
    let headings = [
        "NODE",
        "STATE",
        "JOBS",
        workers.heading(),
        "CPU",
        "MEM",
        "DISK",
    ];
    let table = show::table(headings, rows);
    section(
        &table,
        nodes.iter().map(|node| node.state != NodeState::Ready),
    )
}

fn queue(snapshot: &Snapshot, width: usize) -> Vec<Line> {
    if snapshot.queue.kinds.is_empty() {
        return vec![line(false, "no jobs are queued or running")];
    }
    let brief = |group: &WaitingGroup| group.reason.to_string().replace('_', " ");
    let why = |kind: &QueuedKind| match &kind.waiting[..] {
        [only] if width >= BARS_FROM => only.waiting.clone(),
        [only] => brief(only),
        groups => {
            let groups = groups
                .iter()
                .map(|group| format!("{} {}", group.jobs, brief(group)));
            groups.collect::<Vec<_>>().join(", ")
        }
    };
    let rows = snapshot.queue.kinds.iter().map(|kind| {
        let cap = kind.max_running.map(|max| format!("/{max}"));
        [
            show::cut(&show::plain(&kind.kind), KIND_WIDTH.min(width / 4)),
            format!("{}{}", kind.running, cap.unwrap_or_default()),
            kind.queued.to_string(),
            why(kind),
        ]
    });
    let table = show::table(["KIND", "RUNNING", "QUEUED", "WHY"], rows);
    section(&table, std::iter::repeat(false))
}

/// Those with the most running first.
fn owners(snapshot: &Snapshot) -> Vec<Line> {
    let mut owners = Vec::from_iter(&snapshot.owners);
    owners.sort_by_key(|owner| Reverse(owner.running));
    let rows = owners.into_iter().map(|owner| {
        [
            owner.name.to_string(),
            owner.running.to_string(),
            owner.queued.to_string(),
            format!("{:.0}%", owner.share * 100.0),
            format!("{:.0}%", owner.due * 100.0),
        ]
    });
    let table = show::table(["OWNER", "RUNNING", "QUEUED", "SHARE", "DUE"], rows);
    section(&table, std::iter::repeat(false))
}

/// The newest first.
fn latest(snapshot: &Snapshot) -> Vec<Line> {
    let nodes = snapshot.node_events.iter().map(|event| {
        let trouble = matches!(
            event.change,
            NodeChange::Left(_) | NodeChange::Overloaded(_)
        );
        (event.time, trouble, events::about_node(event))
    });
    let jobs = snapshot.job_events.iter().map(|event| {
        let trouble = match &event.change {
            JobChange::Finished(done) => done.state != FinalState::Succeeded,
            change => !matches!(change, JobChange::Started(_) | JobChange::Dismissed),
        };
        (event.time, trouble, events::about_job(event))
    });
    let mut all: Vec<_> = nodes.chain(jobs).collect();
    all.sort_by_key(|(time, ..)| *time);
    let rows = all.into_iter().rev().map(|(time, trouble, text)| {
        line(trouble, format!("{} {text}", &time.to_string()[11..19]))
    });
    std::iter::once(heading("UTC      EVENT"))
        .chain(rows)
        .collect()
}

#[cfg(test)]
mod tests {
    use unicode_width::UnicodeWidthStr;

    use super::*;

    #[test]
    fn owners_are_listed_once_there_are_two() {
        let mut snapshot = Snapshot::default();
        for (name, rows) in [("ann", 0), ("bob", 3)] {
            let mut owner = plimsoll_protocol::api::Owner::default();
            (owner.name, owner.running) = (name.parse().unwrap(), rows);
            snapshot.owners.push(owner);
            let lines = lines(&snapshot, None, 80, 24);
            let words = lines.iter().filter_map(|line| line.text.split(' ').next());
            let listed = words.filter(|word| ["OWNER", "ann", "bob"].contains(word));
            assert_eq!(
                Vec::from_iter(listed),
                ["OWNER", "bob", "ann"][..rows as usize]
            );
        }
    }

    #[test]
    fn a_view_fits_any_window_whatever_the_jobs_are_called() {
        let mut snapshot = Snapshot::default();
        for n in 0..30 {
            let mut kind = QueuedKind::default();
            kind.kind = "\x1b[2J画像\n".repeat(n);
            snapshot.queue.kinds.push(kind);
            let name = format!("{n}{}", "n".repeat(2 * n)).parse().unwrap();
            snapshot.nodes.push(Node::new(name, NodeState::Ready));
        }
        for (width, height) in [(0, 0), (1, 1), (20, 5), (40, 12), (80, 24), (200, 100)] {
            let lines = lines(&snapshot, None, width, height);
            assert!(lines.len() <= height);
            for Line { text, .. } in &lines {
                assert!(
                    text.width() <= width && !text.contains(char::is_control),
                    "{text:?}"
                );
            }
            let has = |start| lines.iter().any(|line| line.text.starts_with(start));
            assert_eq!(has("NODE") && has("KIND") && has("UTC"), height >= 12);
        }
    }
}
