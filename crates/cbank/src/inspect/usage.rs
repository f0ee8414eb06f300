//! How much of a limit is used, in words.

use cbank_binary::BANK_BYTES;
use cbank_text::grouped;

const BAR_CELLS: u64 = 16;

/// `[####............] 16,384 of 65,536 bytes used, 49,152 free`
pub fn bank_usage(used: u64) -> String {
    let filled = (used.min(BANK_BYTES) * BAR_CELLS).div_ceil(BANK_BYTES) as usize;
    let bar = "#".repeat(filled) + &".".repeat(BAR_CELLS as usize - filled);
    format!("[{bar}] {}", usage(used, BANK_BYTES))
}

pub fn usage(used: u64, limit: u64) -> String {
    let headroom = match limit.checked_sub(used) {
        Some(0) => "no headroom".into(),
        Some(free) => format!("{} free", grouped(free)),
        None => format!("{} over", grouped(used - limit)),
    };
    format!(
        "{} of {} bytes used, {headroom}",
        grouped(used),
        grouped(limit)
    )
}
