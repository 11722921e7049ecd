//! What has been used, by day, owner and kind. Memory has this leader's own pages, and the size of
//! the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::OwnerName;
use plimsoll_wire::{Epoch, OTHER_OWNERS};

use super::{
    Action, Actions, Failed,
    model::{Day, FORMAT, PageId, Totals, UsagePage},
};

const DAYS_KEPT: u64 = 400;
/// A page is written whole, and must fit the smallest message even if JSON escapes all its names.
const PAGE_BYTES: u64 = 12 << 10;
/// In a day, further kinds of one owner or of all count as [`OTHER`]; and then further owners do.
const MAX_KINDS_OF_AN_OWNER: usize = 100;
const MAX_KINDS: usize = 1000;
const MAX_ROWS: usize = 3000;
const OTHER: &str = "(other)";
/// Short attempts share a write for this long. A longer one is written at once, beside its job's record.
const SHARED_WRITE: Duration = Duration::from_millis(50);
/// A write that failed may still land on top of a later one. So its page is written again at so many
/// reviews.
const REWRITES: u32 = 30;

#[derive(Debug)]
pub(super) struct Accounting {
    epoch: Epoch,
    /// The day that is being counted. It never goes back, whatever the clock does.
    day: Day,
    /// Those of that day, and earlier ones until they are stored.
    pages: BTreeMap<PageId, UsagePage>,
    /// The page and the row of each of that day's owners and kinds.
    rows: BTreeMap<OwnerName, BTreeMap<Arc<str>, (PageId, usize)>>,
    row_count: usize,
    unsaved: BTreeSet<PageId>,
    saving: BTreeSet<PageId>,
    /// How many of its [`REWRITES`] each page has left.
    doubted: BTreeMap<PageId, u32>,
    due: Option<Moment>,
    /// Of every leader's pages.
    bytes: BTreeMap<Day, u64>,
    max_bytes: u64,
}

impl Accounting {
    pub(super) fn new(epoch: Epoch, max_bytes: u64) -> Self {
        Self {
            epoch,
            day: Day(0),
            pages: BTreeMap::new(),
            rows: BTreeMap::new(),
            row_count: 0,
            unsaved: BTreeSet::new(),
            saving: BTreeSet::new(),
            doubted: BTreeMap::new(),
            due: None,
            bytes: BTreeMap::new(),
            max_bytes,
        }
    }

    /// They are at least as new as their stored copies.
    pub(super) fn pages(&self) -> impl Iterator<Item = &UsagePage> {
        self.pages.values()
    }

    pub(super) fn note_stored(&mut self, page: &UsagePage) {
        *self.bytes.entry(page.id.day).or_default() += page.bytes();
    }

    /// Counts what an attempt of so many `seconds` has used.
    pub(super) fn add(
        &mut self,
        (now, day): (Moment, Day),
        owner: &OwnerName,
        kind: &Arc<str>,
        used: Totals,
        seconds: f64,
    ) {
        if day > self.day {
            (self.day, self.row_count) = (day, 0);
            self.rows.clear();
        }
        let (id, row) = self.row(owner, kind);
        self.pages
            .get_mut(&id)
            .expect("today's pages are kept")
            .rows[row]
            .2 += used;
        self.unsaved.insert(id);
        match seconds < SHARED_WRITE.as_secs_f64() {
            true => _ = self.due.get_or_insert(now + SHARED_WRITE),
            false => self.due = Some(now),
        }
    }

    fn row(&mut self, owner: &OwnerName, kind: &Arc<str>) -> (PageId, usize) {
        let kinds = self.rows.get(owner);
        if let Some(row) = kinds.and_then(|kinds| kinds.get(kind)) {
            return *row;
        }
        let own = kinds.map_or(0, BTreeMap::len);
        if **kind != *OTHER && (own >= MAX_KINDS_OF_AN_OWNER || self.row_count >= MAX_KINDS) {
            return self.row(owner, &OTHER.into());
        }
        if self.row_count >= MAX_ROWS && owner.as_str() != OTHER_OWNERS {
            return self.row(&OwnerName::from_user_name(OTHER_OWNERS), kind);
        }
        let last = self
            .pages
            .values()
            .next_back()
            .filter(|p| p.id.day == self.day);
        let id = PageId {
            day: self.day,
            epoch: self.epoch,
            number: last.map_or(0, |p| p.id.number + u32::from(p.bytes() >= PAGE_BYTES)),
        };
        let page = self.pages.entry(id).or_insert_with(|| UsagePage {
            v: FORMAT,
            id,
            rows: Vec::new(),
        });
        let row = (id, page.rows.len());
        page.rows
            .push((owner.clone(), kind.clone(), Totals::default()));
        self.rows
            .entry(owner.clone())
            .or_default()
            .insert(kind.clone(), row);
        self.row_count += 1;
        *self.bytes.entry(self.day).or_default() += UsagePage::row_bytes(owner, kind);
        row
    }

    pub(super) fn next_timeout(&self) -> Option<Moment> {
        self.due.filter(|_| self.saving.is_empty())
    }

    /// Writes the pages that are due. With `hurry`, any that have changed are.
    pub(super) fn flush(&mut self, now: Moment, hurry: bool, out: &mut Actions) {
        if hurry || self.next_timeout().is_some_and(|due| due <= now) {
            self.due = None;
            for id in mem::take(&mut self.unsaved) {
                self.saving.insert(id);
                out.push_back(Action::SaveUsage(Box::new(self.pages[&id].clone())));
            }
        }
    }

    pub(super) fn on_saved(&mut self, now: Moment, id: PageId, result: Result<(), Failed>) {
        self.saving.remove(&id);
        if result.is_err() && self.pages.contains_key(&id) {
            self.unsaved.insert(id);
            self.doubted.insert(id, REWRITES);
            self.due.get_or_insert(now);
        }
    }

    /// Has the doubted pages written again, and the days removed that are too old or take too much room.
    pub(super) fn review(&mut self, (now, today): (Moment, Day), out: &mut Actions) {
        self.doubted.retain(|id, left| {
            self.unsaved.insert(*id);
            (self.due, *left) = (Some(now), *left - 1);
            *left > 0
        });
        let is_needed = |id: &PageId| {
            id.day == self.day || self.unsaved.contains(id) || self.saving.contains(id)
        };
        self.pages.retain(|id, _| is_needed(id));
        while let Some((&oldest, _)) = self.bytes.first_key_value()
            && oldest < today
            && (oldest.0 + DAYS_KEPT < today.0 || self.bytes.values().sum::<u64>() > self.max_bytes)
        {
            self.bytes.remove(&oldest);
            out.push_back(Action::ForgetUsage(oldest));
        }
    }
}

#[cfg(test)]
mod tests;
