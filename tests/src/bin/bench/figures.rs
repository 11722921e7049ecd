//! Repeated measurements, and whether they meet a target.

use std::fmt;

/// Several measurements of one thing. Prints as the median and the range.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spread(Vec<f64>);

impl Spread {
    pub(crate) fn add(&mut self, value: f64) {
        let place = self.0.partition_point(|other| *other < value);
        self.0.insert(place, value);
    }

    pub(crate) fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    pub(crate) fn sum(&self) -> f64 {
        self.0.iter().sum()
    }

    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl FromIterator<f64> for Spread {
    fn from_iter<T: IntoIterator<Item = f64>>(values: T) -> Self {
        let mut spread = Self::default();
        values.into_iter().for_each(|value| spread.add(value));
        spread
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| self.quantile(share));
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

pub(crate) fn at_least(what: &str, value: f64, target: f64) -> bool {
    verdict(
        format_args!("{what}: {value:.2}; at least {target}"),
        value >= target,
    )
}

pub(crate) fn at_most(what: &str, value: f64, target: f64) -> bool {
    verdict(
        format_args!("{what}: {value:.2}; at most {target}"),
        value <= target,
    )
}

pub(crate) fn below(what: &str, value: f64, target: f64) -> bool {
    verdict(
        format_args!("{what}: {value:.2}; below {target}"),
        value < target,
    )
}

fn verdict(claim: fmt::Arguments, met: bool) -> bool {
    println!("{claim}: {}", if met { "met" } else { "MISSED" });
    met
}
