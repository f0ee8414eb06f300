//! How much of the code got a verdict.

use std::collections::BTreeMap;

use cbank_text::{count, grouped};
use serde_json::{Value, json};

use crate::Gap;

/// A kernel counts once in each file, however many architectures it was built for.
#[derive(Debug, Default)]
pub(crate) struct Coverage {
    checked: usize,
    /// By the short form of the reason.
    unchecked: BTreeMap<&'static str, usize>,
}

impl Coverage {
    pub fn add(&mut self, kernels: usize, gap: Option<&Gap>) {
        match gap {
            Some(gap) => *self.unchecked.entry(gap.in_short()).or_default() += kernels,
            None => self.checked += kernels,
        }
    }

    /// A reason that counts no kernel stands for code whose kernels cannot be listed.
    pub fn sentence(&self, unreadable_files: usize) -> String {
        let (counted, uncounted): (Vec<_>, Vec<_>) =
            self.unchecked.iter().partition(|it| *it.1 > 0);
        let total = grouped(self.unchecked.values().sum::<usize>() as u64);
        let mut sentence = format!(
            "{} checked, {total} not checked",
            count(self.checked, "kernel")
        );
        if !counted.is_empty() {
            let reasons = counted
                .iter()
                .map(|(reason, kernels)| format!("{} {reason}", grouped(**kernels as u64)));
            sentence += &format!(": {}", Vec::from_iter(reasons).join(", "));
        }
        let unreadable = (unreadable_files > 0).then(|| {
            format!(
                "in {} that could not be read",
                count(unreadable_files, "file")
            )
        });
        let uncounted = Vec::from_iter(
            uncounted
                .iter()
                .map(|it| it.0.to_string())
                .chain(unreadable),
        );
        if !uncounted.is_empty() {
            sentence += &format!(
                ". Neither checked nor counted: any {}",
                uncounted.join(", or ")
            );
        }
        sentence + ".\n"
    }

    pub fn to_json(&self) -> Value {
        let reasons = self
            .unchecked
            .iter()
            .map(|(reason, kernels)| json!({"reason": reason, "kernels": kernels}));
        json!({"checked": self.checked, "unchecked": self.unchecked.values().sum::<usize>(), "reasons": Value::from_iter(reasons)})
    }
}
