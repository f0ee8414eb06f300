//! Breaks the optimizer's output on purpose, to show that the comparison would notice.

use std::collections::BTreeSet;

use anyhow::Result;
use cbank_ptx::{Code, Edits, Instruction, Module, Space, Span};

use crate::batch::Batch;
use crate::compare::{Reference, Verdict};
use crate::generate::{Family, Home, Kernel, OffBankKind, Write};
use crate::gpu::Gpu;
use crate::mode::Mode;
use crate::moves::reads_a_bank;
use crate::rewrite::Rewrite;
use crate::{Campaign, Report};

/// A mistake that a rewrite could plausibly make.
struct Mistake {
    name: &'static str,
    /// The kernels that it is made in.
    family: Family,
    /// The mode whose output it is made in.
    mode: Mode,
    /// Whether a kernel of this kind could show it.
    suits: fn(Option<OffBankKind>) -> bool,
    /// The replacements that make it in one function, given the module's text.
    edits: fn(&str, &Code) -> Vec<(Span, String)>,
}

const MISTAKES: [Mistake; 12] = [
    Mistake {
        name: "no barrier after staging",
        family: Family::Tables,
        mode: Mode::Shared,
        suits: |_| true,
        edits: drop_staging_barrier,
    },
    Mistake {
        name: "a lost sign extension",
        family: Family::Tables,
        mode: Mode::Global,
        suits: |_| true,
        edits: lose_sign_extension,
    },
    Mistake {
        name: "a copy one item short",
        family: Family::Tables,
        mode: Mode::Shared,
        suits: |_| true,
        edits: shorten_copy,
    },
    Mistake {
        name: "a range guard that lets all through",
        family: Family::Tables,
        mode: Mode::Shared,
        suits: |_| true,
        edits: open_guards,
    },
    Mistake {
        name: "a missed write to a stack copy",
        family: Family::Tables,
        mode: Mode::Safe,
        suits: |kind| kind.is_some_and(|it| it.home != Home::DeviceTable && it.write.is_some()),
        edits: drop_late_write,
    },
    Mistake {
        name: "a staged table that the host's pointer writes",
        family: Family::Tables,
        mode: Mode::Shared,
        suits: |kind| {
            kind.and_then(|it| it.write)
                .is_some_and(Write::is_through_the_host)
        },
        edits: drop_alias_test,
    },
    Mistake {
        name: "a wrong byte in a table that left the stack",
        family: Family::Tables,
        mode: Mode::Safe,
        suits: |kind| kind.is_some_and(|it| it.home == Home::StackTable),
        edits: corrupt_table,
    },
    Mistake {
        name: "a fold's guard that skips a value",
        family: Family::Settings,
        mode: Mode::Fold,
        suits: |_| true,
        edits: skip_folded_value,
    },
    Mistake {
        name: "a fold's guard that compares floats by value",
        family: Family::Settings,
        mode: Mode::Fold,
        suits: |_| true,
        edits: compare_by_value,
    },
    Mistake {
        name: "a division's multiplier that is one too small",
        family: Family::Settings,
        mode: Mode::Fold,
        suits: |_| true,
        edits: lower_multiplier,
    },
    Mistake {
        name: "a constant that ptxas gets to see",
        family: Family::Settings,
        mode: Mode::Fold,
        suits: |_| true,
        edits: reveal_constants,
    },
    Mistake {
        name: "a stray row that passes its guard",
        family: Family::Versions,
        mode: Mode::Safe,
        suits: |_| true,
        edits: open_guards,
    },
];

/// The instructions with this opcode that use one of the optimizer's names.
fn rewritten<'c, 'a>(
    ptx: &str,
    code: &'c Code<'a>,
    opcode: &str,
) -> impl Iterator<Item = &'c Instruction<'a>> {
    code.instructions.iter().filter(move |instruction| {
        instruction.opcode.name() == opcode && instruction.span.of(ptx).contains("cbank_")
    })
}

/// Staging comes before the kernel's own code, so its barrier is the first.
fn drop_staging_barrier(ptx: &str, code: &Code) -> Vec<(Span, String)> {
    let stages = rewritten(ptx, code, "st").any(|store| store.opcode.has("shared"));
    let mut instructions = code.instructions.iter();
    let barrier = instructions.find(|instruction| stages && instruction.opcode.name() == "bar");
    Vec::from_iter(barrier.map(|barrier| (barrier.span, String::new())))
}

fn lose_sign_extension(ptx: &str, code: &Code) -> Vec<(Span, String)> {
    rewritten(ptx, code, "ld")
        .filter(|load| !reads_a_bank(load))
        .filter(|load| load.opcode.has("s8") || load.opcode.has("s16"))
        .map(|load| {
            (
                load.opcode_span,
                load.opcode
                    .text()
                    .replace(".s8", ".u8")
                    .replace(".s16", ".u16"),
            )
        })
        .collect()
}

/// The comparisons that set a predicate of this numbered family.
fn comparisons<'c, 'a>(
    code: &'c Code<'a>,
    family: &str,
) -> impl Iterator<Item = &'c Instruction<'a>> {
    let is_member = move |register| {
        let name = code.register_name(register);
        name.trim_end_matches(|it: char| it.is_ascii_digit()) == family
    };
    let instructions = code.instructions.iter();
    instructions.filter(move |it| it.opcode.name() == "setp" && it.written().any(is_member))
}

/// These are the comparisons with a staging loop's limit.
fn shorten_copy(_: &str, code: &Code) -> Vec<(Span, String)> {
    comparisons(code, "%cbank_inside")
        .filter_map(|comparison| {
            let limit = comparison.operands[2].integer()?;
            Some((code.operand_span(comparison, 2), (limit - 1).to_string()))
        })
        .collect()
}

/// Makes every guard say that its read is inside the table.
fn open_guards(_: &str, code: &Code) -> Vec<(Span, String)> {
    let open = |guard: &Instruction| {
        let (start, end) = (guard.opcode_span.start, guard.span.end);
        let predicate = code.operand_text(guard, 0);
        (
            Span { start, end },
            format!("setp.eq.u32 {predicate}, 0, 0;"),
        )
    };
    comparisons(code, "%cbank_in").map(open).collect()
}

/// A pass that took the copy for read-only would drop every store. This drops the last, if a branch
/// or a read of the stack sets it apart from those that fill the copy.
fn drop_late_write(_: &str, code: &Code) -> Vec<(Span, String)> {
    let is_local = |it: &Instruction| it.opcode.space() == Some(Space::Local);
    let is_store = |it: &&Instruction| it.opcode.name() == "st" && is_local(it);
    let mut backwards = code.instructions.iter().rev();
    let last = backwards.find(is_store);
    let before = backwards
        .find(|it| it.opcode.name() == "bra" || (is_local(it) && it.opcode.name() != "cvta"));
    let late = last.filter(|_| before.is_some_and(|it| !is_store(&it)));
    Vec::from_iter(late.map(|store| (store.span, String::new())))
}

/// Without these comparisons, a kernel takes every pointer to be far from the tables that it copies.
fn drop_alias_test(ptx: &str, code: &Code) -> Vec<(Span, String)> {
    rewritten(ptx, code, "setp")
        .filter(|comparison| comparison.span.of(ptx).contains("%cbank_distance"))
        .map(|comparison| (comparison.span, String::new()))
        .collect()
}

/// Flips a bit in each new table that the function names. Zeros may be padding, so it takes the
/// middle one of the other bytes.
fn corrupt_table(ptx: &str, code: &Code) -> Vec<(Span, String)> {
    let texts = code.instructions.iter().map(|it| it.span.of(ptx));
    let words = texts.flat_map(|text| text.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let tables = BTreeSet::from_iter(words.filter(|it| it.starts_with("__cbank_table")));
    let corrupt = |table: &str| {
        let declaration = ptx.find(&format!(" {table}["))?;
        let start = declaration + ptx[declaration..].find('{')? + 1;
        let end = start + ptx[start..].find('}')?;
        let bytes = ptx[start..end].split(',').map(|it| it.trim().parse().ok());
        let mut bytes: Vec<u8> = bytes.collect::<Option<_>>()?;
        let mut filled = Vec::from_iter(bytes.iter_mut().filter(|it| **it != 0));
        let middle = filled.len() / 2;
        **filled.get_mut(middle)? ^= 1;
        let (start, end) = (start as u32, end as u32);
        let text = Vec::from_iter(bytes.iter().map(u8::to_string)).join(", ");
        Some((Span { start, end }, text))
    };
    tables.into_iter().filter_map(corrupt).collect()
}

/// The comparisons in the guards of folded bodies.
fn folded_values<'c, 'a>(code: &'c Code<'a>) -> impl Iterator<Item = &'c Instruction<'a>> {
    comparisons(code, "%cbank_unlike")
}

/// Parameters are compared first, so this is mostly a setting.
fn skip_folded_value(_: &str, code: &Code) -> Vec<(Span, String)> {
    let middle = folded_values(code).count() / 3;
    Vec::from_iter(
        folded_values(code)
            .nth(middle)
            .map(|it| (it.span, String::new())),
    )
}

/// Takes either zero for the other.
fn compare_by_value(_: &str, code: &Code) -> Vec<(Span, String)> {
    let by_value = |comparison: &Instruction| {
        let (_, bytes) = comparison.opcode.types().next()?;
        let (width, bits) = (8 * bytes, comparison.operands[2].integer()?);
        let [unlike, has] = [0, 1].map(|it| code.operand_text(comparison, it));
        let text = format!("setp.neu.or.f{width} {unlike}, {has}, 0.0, {unlike};");
        (bits << (65 - width) == 0).then_some((comparison.span, text))
    };
    folded_values(code).filter_map(by_value).collect()
}

fn lower_multiplier(ptx: &str, code: &Code) -> Vec<(Span, String)> {
    let products = rewritten(ptx, code, "mul").filter(|it| it.opcode.has("hi"));
    let lower = |product: &Instruction| {
        let multiplier = product.operands[2].integer()?;
        let is_quotient = code.operand_text(product, 0) == "%cbank_quotient";
        is_quotient.then(|| {
            (
                code.operand_span(product, 2),
                format!("{:#x}", multiplier - 1),
            )
        })
    };
    products.filter_map(lower).collect()
}

/// ptxas then works out approximations and divisions by zero in its own way.
fn reveal_constants(ptx: &str, code: &Code) -> Vec<(Span, String)> {
    let zeros = rewritten(ptx, code, "mov").filter(|it| code.operand_text(it, 1) == "%nsmid");
    zeros
        .map(|it| (code.operand_span(it, 1), "0".to_owned()))
        .collect()
}

impl Mistake {
    /// The broken PTX, and for each kernel whether the mistake could be made in it.
    fn make(&self, ptx: &str, kernels: &[Kernel]) -> Result<(String, Vec<bool>)> {
        let module = Module::parse(ptx)?;
        let (mut edits, mut made) = (Edits::default(), vec![false; kernels.len()]);
        // Several functions may name one table.
        let mut edited = BTreeSet::new();
        for (kernel, made) in kernels.iter().zip(&mut made) {
            for function in module.functions.iter().filter(|function| {
                kernel.defines(function.name) && (self.suits)(kernel.off_bank_kind())
            }) {
                for (span, text) in (self.edits)(ptx, &Code::new(&module, function)?) {
                    if edited.insert(span.start) {
                        edits.replace(span, text);
                    }
                    *made = true;
                }
            }
        }
        Ok((edits.apply(ptx).text, made))
    }

    fn suits_any(&self, kernels: &[Kernel]) -> bool {
        kernels
            .iter()
            .any(|it| it.family == self.family && (self.suits)(it.off_bank_kind()))
    }

    /// Tries the mistake on each kernel that allows it and whose intact rewrite is right.
    fn attempt(&self, batch: &Batch, reference: &Reference) -> Result<Vec<Attempt>> {
        if !self.suits_any(batch.kernels) {
            return Ok(Vec::new());
        }
        let rewrite = Rewrite::build(self.mode, batch)?;
        let (broken, made) = self.make(&rewrite.optimized.ptx, batch.kernels)?;
        let intact = reference.judge(&rewrite.cubin, |kernel| made[kernel])?;
        let is_tried = |kernel: usize| intact[kernel] == Verdict::Identical;
        let broken = reference.judge(&batch.ptxas.cubin(&broken)?, is_tried)?;
        let tried = (0..made.len()).filter(|&kernel| is_tried(kernel));
        let attempt = |kernel: usize| Attempt {
            mistake: self.name,
            seed: batch.kernels[kernel].seed,
            difference: broken[kernel].problem().map(str::to_owned),
        };
        Ok(tried.map(attempt).collect())
    }
}

struct Attempt {
    mistake: &'static str,
    seed: u64,
    difference: Option<String>,
}

/// Makes each mistake in the campaign's kernels. The check passes if each is caught at least once:
/// in a given kernel, the broken load may never run, or the race may happen to end well.
pub fn run(campaign: &Campaign, gpu: &Gpu) -> Report {
    let (mut report, attempts) = campaign.run_on(gpu, |batch, _| {
        let reference = Reference::record(batch, gpu)?;
        let mut attempts = Vec::new();
        for mistake in &MISTAKES {
            attempts.extend(mistake.attempt(batch, &reference)?);
        }
        Ok(attempts)
    });
    for Mistake { name, .. } in MISTAKES
        .into_iter()
        .filter(|it| it.family == campaign.family)
    {
        let made: Vec<_> = attempts
            .iter()
            .filter(|attempt| attempt.mistake == name)
            .collect();
        let caught: Vec<_> = made
            .iter()
            .filter_map(|attempt| Some((attempt.seed, attempt.difference.as_ref()?)))
            .collect();
        report.summary.push(format!(
            "{name}: caught in {} of {} kernels",
            caught.len(),
            made.len()
        ));
        match caught.first() {
            Some((seed, difference)) => report
                .summary
                .push(format!("  as in seed {seed}, where {difference}")),
            None => report.shortfalls.push(format!("{name} was never caught")),
        }
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Toolchain;
    use crate::ptxas::same_code;

    #[test]
    fn guards_copies_and_fallbacks_are_told_apart() {
        let ptx = ".version 8.0\n.target sm_90\n.address_size 64
            .entry k0() { .reg .b32 %r<2>; .reg .b64 %rd<1>, %cbank_g<1>;
            .reg .pred %cbank_in<2>, %cbank_inside<1>;
            setp.lt.u32 %cbank_inside0, %r0, 64;
            @%cbank_in0 setp.le.u32 %cbank_in1, %r0, 255;
            @%cbank_in1 ld.ca.s8 %r1, [%cbank_g0];
            @!%cbank_in1 ld.const.s8 %r1, [%rd0]; }";
        let [_, sign, copy, guard, ..] =
            MISTAKES.map(|it| it.make(ptx, &[Kernel::generate(0)]).unwrap().0);
        assert_eq!(sign, ptx.replace("ld.ca.s8", "ld.ca.u8"));
        assert_eq!(copy, ptx.replace("%r0, 64", "%r0, 63"));
        assert_eq!(
            guard,
            ptx.replace("le.u32 %cbank_in1, %r0, 255", "eq.u32 %cbank_in1, 0, 0")
        );
    }

    #[test]
    fn every_mistake_can_be_made_and_changes_the_machine_code() {
        let toolchain = Toolchain::for_tests();
        for mistake in MISTAKES {
            let groups = crate::batch::pack(mistake.family, 0..160);
            let changes_the_code = |kernels: &Vec<Kernel>| {
                let batch = Batch::compile(kernels, &toolchain).unwrap();
                let rewrite = Rewrite::build(mistake.mode, &batch).unwrap();
                let (broken, made) = mistake.make(&rewrite.optimized.ptx, kernels).unwrap();
                let cubin = |ptx| batch.ptxas.cubin(ptx).unwrap();
                let is_in_data = mistake.name.contains("wrong byte");
                made.contains(&true)
                    && match is_in_data {
                        true => cubin(&broken) != cubin(&rewrite.optimized.ptx),
                        false => !same_code(&cubin(&broken), &rewrite.cubin).unwrap(),
                    }
            };
            let mut suited = groups.iter().filter(|it| mistake.suits_any(it));
            assert!(suited.any(changes_the_code), "{}", mistake.name);
        }
    }
}
