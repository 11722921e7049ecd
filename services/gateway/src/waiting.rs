//! The places of the requests that wait, so that one flooded service cannot shut out the others.

use std::collections::BTreeMap;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::problem::Problem;

/// One place in so many is kept from each service, if there are others.
const RESERVE: usize = 8;

pub(crate) struct Waiting {
    most: usize,
    all: Semaphore,
    by_service: BTreeMap<String, Semaphore>,
}

/// A request's place, until this is dropped.
pub(crate) type Place<'a> = [SemaphorePermit<'a>; 2];

impl Waiting {
    pub(crate) fn new<'a>(
        most: usize,
        services: impl ExactSizeIterator<Item = &'a String>,
    ) -> Self {
        let share = match services.len() {
            1 => most,
            _ => most - most / RESERVE,
        };
        let by_service = services.map(|name| (name.clone(), Semaphore::new(share)));
        Self {
            most,
            all: Semaphore::new(most),
            by_service: by_service.collect(),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.most - self.all.available_permits()
    }

    pub(crate) fn enter(&self, service: &str) -> Result<Place<'_>, Problem> {
        let refuse = |cause: String| {
            let advice = "try again, or send `Prefer: respond-async`";
            Problem::unavailable(format!("{cause}: {advice}"))
        };
        let full = |_| refuse(format!("{} calls already wait (--max-waiting)", self.most));
        let flooded = |_| refuse(format!("`{service}` has its whole share of --max-waiting"));
        Ok([
            self.all.try_acquire().map_err(full)?,
            self.by_service[service].try_acquire().map_err(flooded)?,
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill<'a>(waiting: &'a Waiting, service: &str) -> Vec<Place<'a>> {
        std::iter::from_fn(|| waiting.enter(service).ok()).collect()
    }

    #[test]
    fn a_service_leaves_an_eighth_to_the_others_if_there_are_any() {
        let names = ["a".to_owned(), "b".to_owned()];
        assert_eq!(fill(&Waiting::new(20, names[..1].iter()), "a").len(), 20);
        let waiting = Waiting::new(20, names.iter());
        let (first, second) = (fill(&waiting, "a"), fill(&waiting, "b"));
        assert_eq!((first.len(), second.len(), waiting.count()), (18, 2, 20));
        drop(first);
        assert_eq!(fill(&waiting, "b").len(), 16);
    }
}
