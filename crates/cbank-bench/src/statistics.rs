//! Summaries of repeated measurements, and straight lines through points.

use serde::{Deserialize, Serialize};

/// A measurement that was repeated.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub median: f64,
    /// The range of the middle half, as a share of the median.
    pub spread: f64,
}

impl Sample {
    pub fn of(values: &[f64]) -> Self {
        let at = |share| quantile(values.iter().copied(), share);
        Self {
            median: at(0.5),
            spread: (at(0.75) - at(0.25)) / at(0.5),
        }
    }
}

/// The value that this share of the others lie below. With no values it is NaN.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let rank = (values.len().saturating_sub(1) as f64 * share).round();
    values.get(rank as usize).copied().unwrap_or(f64::NAN)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let values = Vec::from_iter(values);
    values.iter().sum::<f64>() / values.len() as f64
}

/// The slope of the least-squares line. It is level if the points share one x.
pub(crate) fn slope(points: &[(f64, f64)]) -> f64 {
    let centre = mean(points.iter().map(|point| point.0));
    let variance: f64 = points.iter().map(|(x, _)| (x - centre).powi(2)).sum();
    let covariance: f64 = points.iter().map(|(x, y)| (x - centre) * y).sum();
    if variance > 0.0 {
        covariance / variance
    } else {
        0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_launch_moves_neither_median_nor_spread() {
        let sample = Sample::of(&[101.0, 900.0, 99.0, 100.0, 98.0]);
        assert_eq!((sample.median, sample.spread), (100.0, 0.02));
    }

    #[test]
    fn the_slope_ignores_the_offset() {
        assert_eq!(slope(&[(1.0, 34.0), (2.0, 45.0), (3.0, 56.0)]), 11.0);
        assert_eq!(slope(&[(1.0, 34.0)]), 0.0);
    }
}
