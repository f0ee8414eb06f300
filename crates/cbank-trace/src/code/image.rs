//! The entries of a module's image that matter on one GPU.

use cbank_binary::{Binary, Entry, EntryKind, Unit};

/// A loaded image, as a GPU of one architecture sees it.
#[non_exhaustive]
pub struct Image<'a> {
    pub(super) unit: Unit<'a>,
    /// What the driver picks: the newest cubin that runs on the device, or else the newest PTX.
    pub running: Entry<'a>,
}

impl<'a> Image<'a> {
    /// Gives `None` if the bytes cannot be read, or hold no code for `arch`, which is such as 90.
    pub fn new(bytes: &'a [u8], arch: u32) -> Option<Self> {
        let unit = Binary::parse(bytes).ok()?.units.pop()?;
        let runs = |entry: &&Entry| {
            let target = entry.arch();
            let is_compatible = match (entry.kind(), target.suffix) {
                (EntryKind::LtoIr, _) => false,
                (_, Some('a')) => target.number == arch,
                (EntryKind::Ptx, None) => true,
                _ => target.number / 10 == arch / 10,
            };
            is_compatible && target.number <= arch
        };
        let preference = |entry: &&Entry| (entry.kind() == EntryKind::Cubin, entry.arch().number);
        let running = *unit.entries.iter().filter(runs).max_by_key(preference)?;
        Some(Self { unit, running })
    }

    /// The PTX that the running code could have been made of.
    pub fn ptx(&self) -> Option<String> {
        let arch = self.running.arch();
        let entry = self.unit.ptx_for(arch)?;
        (entry.arch().number <= arch.number).then(|| entry.text().ok())?
    }
}
