//! Hashes the optimizer's output, so that two builds of it can be compared byte for byte.

use crate::cache::hash;
use crate::mode::Mode;
use crate::{Campaign, Report};

/// Returns a line for each module and mode: the module's seeds, the mode, and a hash of the PTX.
/// A mode in which the optimizer fails or declines has none.
pub fn run(campaign: &Campaign) -> (Report, Vec<String>) {
    campaign.run(|batch, findings| {
        let seeds =
            Vec::from_iter(batch.kernels.iter().map(|kernel| kernel.seed.to_string())).join(",");
        let hashes = batch.in_each_mode(findings, |mode, _| {
            Ok(hash(&batch.optimize(&batch.ptx, mode)?.ptx))
        });
        let line = |(mode, hash): (Mode, String)| format!("{seeds} {} {hash}", mode.name());
        Ok(hashes.into_iter().map(line).collect())
    })
}
