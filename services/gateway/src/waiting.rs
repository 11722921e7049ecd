//! The places of the requests that wait, so that no service and no caller can shut out the others.

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use plimsoll_protocol::OwnerName;

use crate::problem::Problem;

/// One place in so many is kept from each service, if there are others.
const RESERVE: usize = 8;

pub(crate) struct Waiting {
    most: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    all: usize,
    by_service: BTreeMap<String, usize>,
    by_owner: BTreeMap<OwnerName, usize>,
}

/// A request's place, until this is dropped.
pub(crate) struct Place<'a> {
    waiting: &'a Waiting,
    service: &'a str,
    owner: Option<&'a OwnerName>,
}

impl Waiting {
    pub(crate) fn new(most: usize) -> Self {
        let taken = Mutex::default();
        Self { most, taken }
    }

    fn taken(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn count(&self) -> usize {
        self.taken().all
    }

    /// The holder of a key may take half of what the others leave.
    pub(crate) fn enter<'a>(
        &'a self,
        service: &'a str,
        has_others: bool,
        owner: Option<&'a OwnerName>,
    ) -> Result<Place<'a>, Problem> {
        let (mut taken, most) = (self.taken(), self.most);
        let advice = "try again, or send `Prefer: respond-async`";
        let own = owner
            .and_then(|owner| taken.by_owner.get(owner))
            .map_or(0, |own| *own);
        let of_service = taken.by_service.get(service).map_or(0, |calls| *calls);
        if own > 0 && own >= most - taken.all {
            let detail = format!("{own} of your calls already wait, which is your share: {advice}");
            return Err(Problem::over_limit(detail));
        } else if taken.all >= most {
            let detail = format!("{most} calls already wait (--max-waiting): {advice}");
            return Err(Problem::unavailable(detail));
        } else if has_others && of_service >= most - most / RESERVE {
            let detail = format!("`{service}` has its whole share of --max-waiting: {advice}");
            return Err(Problem::unavailable(detail));
        }
        taken.all += 1;
        taken.by_service.insert(service.into(), of_service + 1);
        taken
            .by_owner
            .extend(owner.map(|owner| (owner.clone(), own + 1)));
        let waiting = self;
        Ok(Place {
            waiting,
            service,
            owner,
        })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        fn leave<K: Borrow<Q> + Ord, Q: Ord + ?Sized>(counts: &mut BTreeMap<K, usize>, key: &Q) {
            match counts.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(counts.remove(key)),
            }
        }
        let mut taken = self.waiting.taken();
        taken.all -= 1;
        leave(&mut taken.by_service, self.service);
        self.owner
            .inspect(|owner| leave(&mut taken.by_owner, *owner));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill<'a>(enter: impl Fn() -> Result<Place<'a>, Problem>) -> Vec<Place<'a>> {
        std::iter::from_fn(|| enter().ok()).collect()
    }

    #[test]
    fn a_service_leaves_an_eighth_to_the_others_if_there_are_any() {
        let waiting = Waiting::new(20);
        assert_eq!(fill(|| waiting.enter("a", false, None)).len(), 20);
        let fill = |service| fill(|| waiting.enter(service, true, None));
        let (first, second) = (fill("a"), fill("b"));
        assert_eq!((first.len(), second.len(), waiting.count()), (18, 2, 20));
        drop(first);
        assert_eq!(fill("b").len(), 16);
    }

    #[test]
    fn a_key_takes_half_of_what_the_others_leave() {
        let (waiting, owners) = (
            Waiting::new(20),
            ["a", "b"].map(|name| name.parse().unwrap()),
        );
        let places = owners
            .each_ref()
            .map(|owner| fill(|| waiting.enter("s", false, Some(owner))));
        assert_eq!(places.each_ref().map(Vec::len), [10, 5]);
        let refusal = waiting.enter("s", false, Some(&owners[0])).err().unwrap();
        assert_eq!(refusal.status(), 429);
    }
}
