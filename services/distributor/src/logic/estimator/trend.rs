//! One quantity's mean and spread over recent jobs, and how it follows their `size`.

use serde::{Deserialize, Serialize};

use crate::logic::model::Amount;

/// Older jobs fade after about this many, so that a kind can change.
const MEMORY: u64 = 64;
/// The spread that is assumed, as a share of the mean, after one job. It shrinks with each more.
const DOUBT: f64 = 0.1;
/// `size` is believed if it explains at least this share of the variance.
const EXPLAINED: f64 = 0.5;

/// Exponentially weighted moments of pairs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Moments {
    count: u64,
    mean_size: f64,
    mean: f64,
    size_variance: f64,
    covariance: f64,
    variance: f64,
}

impl Moments {
    fn add(&mut self, size: f64, value: f64) {
        self.count += 1;
        let weight = 1.0 / self.count.min(MEMORY) as f64;
        let (dx, dy) = (size - self.mean_size, value - self.mean);
        self.mean_size += weight * dx;
        self.mean += weight * dy;
        self.size_variance = (1.0 - weight) * (self.size_variance + weight * dx * dx);
        self.covariance = (1.0 - weight) * (self.covariance + weight * dx * dy);
        self.variance = (1.0 - weight) * (self.variance + weight * dy * dy);
    }

    /// A variance measured with `fitted` parameters taken from the same jobs, and the doubt on top.
    fn amount(&self, mean: f64, variance: f64, fitted: u64) -> Amount {
        let count = self.count.min(MEMORY) as f64;
        let unbiased = variance.max(0.0) * count / (count - fitted as f64).max(1.0);
        Amount {
            mean,
            variance: unbiased + (DOUBT * mean / count.max(1.0)).powi(2),
        }
    }

    /// Bytes or seconds for each unit of size, if the jobs so far show such a line.
    fn slope(&self) -> Option<f64> {
        let varied = self.size_variance.sqrt() > 0.01 * self.mean_size;
        let explained = self.covariance * self.covariance / (self.size_variance * self.variance);
        (varied && self.covariance > 0.0 && explained >= EXPLAINED)
            .then(|| self.covariance / self.size_variance)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Trend {
    all: Moments,
    /// Of the jobs that gave a size.
    sized: Moments,
    largest_size: f64,
}

/// Keeps squares of sizes finite, and so storable.
const LARGEST_SIZE: f64 = 1e100;

impl Trend {
    pub(super) fn add(&mut self, size: Option<f64>, value: f64) {
        self.all.add(0.0, value);
        if let Some(size) = size.map(|size| size.min(LARGEST_SIZE)) {
            self.sized.add(size, value);
            self.largest_size = self.largest_size.max(size);
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.all.count
    }

    pub(super) fn follows_size(&self) -> bool {
        self.sized.slope().is_some()
    }

    pub(super) fn predict(&self, size: Option<f64>) -> Amount {
        let Some(size) = size
            .filter(|_| self.sized.count > 0)
            .map(|size| size.min(LARGEST_SIZE))
        else {
            return self.all.amount(self.all.mean, self.all.variance, 1);
        };
        let sized = &self.sized;
        if let Some(slope) = sized.slope() {
            let line = sized.mean + slope * (size - sized.mean_size);
            // Far below the sizes seen a line can go through zero. Proportion cannot.
            let mean = line.max(sized.mean * (size / sized.mean_size).min(1.0));
            let scale = (mean / sized.mean).max(0.25);
            return sized.amount(mean, (sized.variance - slope * sized.covariance) * scale, 2);
        }
        // No line yet. Beyond the sizes seen, assume the worst that is usual: proportion.
        let beyond = match self.largest_size {
            0.0 => 1.0,
            largest => (size / largest).max(1.0),
        };
        sized.amount(sized.mean * beyond, sized.variance * beyond * beyond, 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(jobs: impl IntoIterator<Item = (Option<f64>, f64)>) -> Trend {
        let mut trend = Trend::default();
        jobs.into_iter()
            .for_each(|(size, value)| trend.add(size, value));
        trend
    }

    #[test]
    fn doubt_shrinks_as_jobs_agree() {
        let margin = |jobs| trend(vec![(None, 100.0); jobs]).predict(None).with_margin();
        assert_eq!(margin(1), 120.0);
        assert!((100.0..103.0).contains(&margin(20)));
    }

    #[test]
    fn follows_size_along_a_line() {
        let trend = trend([1.0, 9.0, 4.0, 20.0].map(|size| (Some(size), 10.0 + 5.0 * size)));
        assert!(trend.follows_size());
        assert!((trend.predict(Some(2.0)).mean - 20.0).abs() < 1e-6);
        assert!(trend.predict(Some(50.0)).mean >= 260.0 - 1e-6);
    }

    #[test]
    fn a_size_that_explains_nothing_is_ignored() {
        let trend = trend((0..40).map(|n| (Some(f64::from(n)), 100.0 + f64::from(n % 2))));
        assert!(!trend.follows_size());
        assert!((trend.predict(Some(1.0)).mean - 100.5).abs() < 0.1);
    }

    #[test]
    fn a_kind_that_changes_is_relearned() {
        let trend = trend([vec![(None, 1000.0); 500], vec![(None, 10.0); 400]].concat());
        assert!(trend.predict(None).mean < 15.0);
    }
}
