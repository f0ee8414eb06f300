//! The folds to ask of the optimizer for a kernel, and the values that each launch really has.

use cbank_opt::tuning::{Axis, Fold, Foldable, Source};

use super::schedule::Wish;
use super::settings::Holder;
use super::{Kernel, stream};
use crate::rng::Rng;

/// The parameters that every kernel has.
const COMMON_PARAMETERS: usize = 9;

impl Kernel {
    /// Takes what the optimizer lists for it, since nvcc decides how wide each read is.
    pub fn folds(&self, listed: &[Foldable]) -> Vec<Fold> {
        let mut rng = Rng::new(self.seed, stream::FOLDS);
        let fold = |wish: &Wish| {
            let mut fold = Fold::new();
            for Foldable { source, ty, .. } in listed {
                let is_wanted = match (source, self.setting_at(source)) {
                    (Source::BlockDim(_) | Source::GridDim(_), _) => false,
                    (_, Some(setting)) => wish.settings[setting],
                    (_, None) => rng.below(4) < wish.others,
                };
                let bits = self
                    .bits_at(source, wish.launch)
                    .filter(|&it| is_wanted && ty.can_fold(it));
                fold.extend(bits.map(|it| (source.clone(), ty.value(it))));
            }
            // A size bounds an index, so it is folded whether or not it is read.
            let trial = &self.schedule.trials[wish.launch];
            for axis in Axis::ALL {
                let size = |shape: [u32; 3]| i64::from(shape[axis as usize]).into();
                fold.extend(
                    wish.block
                        .then(|| (Source::BlockDim(axis), size(trial.block))),
                );
                fold.extend(wish.grid.then(|| (Source::GridDim(axis), size(trial.grid))));
            }
            fold
        };
        self.schedule.wishes.iter().map(fold).collect()
    }

    /// The bytes that start at a source in one launch. Most addresses and all initialisers are not known.
    pub fn bits_at(&self, source: &Source, launch: usize) -> Option<u64> {
        let trial = &self.schedule.trials[launch];
        let bytes = match source {
            Source::BlockDim(axis) => return Some(trial.block[*axis as usize].into()),
            Source::GridDim(axis) => return Some(trial.grid[*axis as usize].into()),
            Source::Parameter { index, .. } => self.argument(*index as usize, launch)?,
            Source::Constant { symbol, .. } => {
                let mut uploads = [launch, launch.min(1)]
                    .into_iter()
                    .flat_map(|it| self.uploads(it));
                uploads.find(|it| it.0 == symbol)?.1
            }
        };
        let bytes = bytes.get(source.offset() as usize..)?.iter().take(8);
        Some(bytes.rev().fold(0, |bits, &it| bits << 8 | u64::from(it)))
    }

    fn first_setting_parameter(&self) -> usize {
        let off_bank = self
            .off_bank
            .iter()
            .map(|it| it.parameters().matches(',').count());
        COMMON_PARAMETERS + off_bank.sum::<usize>()
    }

    fn argument(&self, index: usize, launch: usize) -> Option<Vec<u8>> {
        if let Some(own) = index.checked_sub(self.first_setting_parameter()) {
            return Some(self.setting_arguments(launch).get(own)?.to_vec());
        }
        let scalars = [self.launch.count, self.launch.rounds, self.launch.key];
        Some(match index {
            // Only the low bits of these two pointers are known.
            0 => vec![0],
            1 => vec![4 * self.input_offset(launch) as u8],
            2..=4 => self.window_and_neighbours()[index - 2].to_vec(),
            5..=7 => scalars[index - 5].to_le_bytes().to_vec(),
            8 => self.parameter().to_vec(),
            _ => self.structs_to_copy()?[index - COMMON_PARAMETERS].to_vec(),
        })
    }

    /// The setting that a source starts in.
    fn setting_at(&self, source: &Source) -> Option<usize> {
        let Holder { members, .. } = match source {
            Source::Parameter { index, .. } => {
                let own = (*index as usize).checked_sub(self.first_setting_parameter())?;
                self.settings.arguments().into_iter().nth(own)?
            }
            Source::Constant { symbol, .. } => {
                (self.settings.symbols().into_iter()).find(|it| it.name == symbol)?
            }
            Source::BlockDim(_) | Source::GridDim(_) => return None,
        };
        let starts_before = |&it: &usize| self.settings.all[it].offset <= source.offset() as usize;
        members.into_iter().rfind(starts_before)
    }
}

#[cfg(test)]
mod tests {
    use cbank_binary::Cubin;

    use super::*;
    use crate::batch::{Batch, pack};
    use crate::generate::Family;

    #[test]
    fn settings_are_as_large_and_as_many_as_the_host_takes_them_to_be() {
        let toolchain = crate::Toolchain::for_tests();
        for kernels in pack(Family::Settings, 0..24) {
            let batch = Batch::compile(&kernels, &toolchain).unwrap();
            let cubin = batch.ptxas.cubin(&batch.reference_ptx).unwrap();
            let layout = Cubin::parse(&cubin).unwrap().layout().unwrap();
            for kernel in &kernels {
                let (settings, values) = (&kernel.settings, &kernel.trial(0).values);
                let fits = |holder: &Holder, size: u64| {
                    let bytes = settings.contents(holder, values).len() as u64;
                    (bytes..=bytes.next_multiple_of(16)).contains(&size)
                };
                let built = layout
                    .kernels
                    .iter()
                    .find(|it| it.name == kernel.name)
                    .unwrap();
                let own = &built.params[kernel.first_setting_parameter()..];
                assert_eq!(own.len(), settings.arguments().len());
                for (holder, parameter) in settings.arguments().iter().zip(own) {
                    assert!(fits(holder, parameter.size), "{}", holder.name);
                }
                for holder in settings.symbols() {
                    let symbol = layout.symbols.iter().find(|it| it.name == holder.name);
                    assert!(fits(&holder, symbol.unwrap().size), "{}", holder.name);
                }
            }
        }
    }

    #[test]
    fn folded_values_include_the_edges_in_every_seat() {
        let mut folded = std::collections::HashSet::new();
        for kernel in (0..3000).map(|it| Kernel::of(Family::Settings, it)) {
            for wish in &kernel.schedule.wishes {
                let settings = kernel
                    .settings
                    .all
                    .iter()
                    .zip(&kernel.trial(wish.launch).values);
                let settings = settings.zip(&wish.settings).filter(|it| *it.1);
                folded
                    .extend(settings.map(|((it, &bits), _)| (it.seat as u8, it.number.name, bits)));
            }
        }
        let float = |it: f32| u64::from(it.to_bits());
        let edges: [(&str, &[u64]); 3] = [
            ("int", &[0, 1, 0xffff_ffff, 0x7fff_ffff, 0x8000_0000]),
            ("long long", &[0, 1, u64::MAX, i64::MAX as u64, 1 << 63]),
            (
                "float",
                &[0.0, -0.0, 1.0, -1.0, f32::MAX, f32::INFINITY, f32::NAN].map(float),
            ),
        ];
        for (seat, (name, values)) in (0..4).flat_map(|seat| edges.map(|it| (seat, it))) {
            for &bits in values {
                assert!(
                    folded.contains(&(seat, name, bits)),
                    "{name} {bits:#x} in seat {seat}"
                );
            }
        }
    }
}
