//! Tells whether a part of a command takes a few values, as a subcommand does, or many, as data does.

use std::collections::BTreeMap;

use crate::logic::model::fnv;

/// More subcommands than most scripts have. Data makes this many needless kinds before it shows.
pub(super) const FEW: usize = 8;
/// As many as there are kinds by default. At the limit everything is forgotten, and learned again.
pub(super) const MAX_KEYS: usize = 4096;

/// The first different values of each key. Both are hashed, so that their length costs nothing.
#[derive(Debug, Default)]
pub(super) struct Variety(BTreeMap<u64, Vec<u64>>);

impl Variety {
    /// Notes a value, and says whether its key has still had at most [`FEW`] different ones.
    pub(super) fn is_one_of_few(&mut self, key: &str, value: &str) -> bool {
        let (key, value) = (fnv(key.bytes()), fnv(value.bytes()));
        if self.0.len() == MAX_KEYS && !self.0.contains_key(&key) {
            self.0.clear();
        }
        let values = self.0.entry(key).or_default();
        if values.len() <= FEW && !values.contains(&value) {
            values.push(value);
        }
        values.len() <= FEW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_value_counts_once_and_one_too_many_counts_for_good() {
        let mut variety = Variety::default();
        for n in 0..3 * FEW {
            assert!(variety.is_one_of_few("a", &(n % FEW).to_string()));
        }
        assert!(!variety.is_one_of_few("a", "another"));
        assert!(!variety.is_one_of_few("a", "0"));
        assert!(variety.is_one_of_few("b", "0"));
    }

    #[test]
    fn its_memory_is_bounded() {
        let mut variety = Variety::default();
        for n in 0..3 * MAX_KEYS {
            variety.is_one_of_few(&n.to_string(), "value");
            variety.is_one_of_few("key", &n.to_string());
            assert!(variety.0.len() <= MAX_KEYS);
        }
        assert!(variety.0.values().all(|values| values.len() <= FEW + 1));
    }
}
