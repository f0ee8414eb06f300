//! The layout that is predicted from PTX, against the one that ptxas makes.

use std::fmt::Write;

use cbank_binary::{BankLayout, Cubin};
use cbank_ptx::Module;

use crate::folder::{Folder, layouts};

const HEADER: &str = ".version 8.0\n.target sm_75\n.address_size 64\n";

/// Every mix of linkage, alignment, type and initialiser, with constants inside functions and
/// declarations that come before their definitions.
fn declarations(seed: usize) -> String {
    let mut text = String::new();
    let mut definitions = String::new();
    for index in 0..60 + seed {
        let pick = |count: usize, salt: usize| ((index + seed) * (index + salt) / 3 + salt) % count;
        let align = ["", ".align 1", ".align 4", ".align 16", ".align 64"][pick(5, 1)];
        let element = [".b8", ".u16", ".u64"][pick(3, 2)];
        let shape = format!(".const {align} {element} t{index}[{}]", 1 + pick(4, 5));
        let value = ["", " = {1}"][pick(2, 7)];
        match index % 7 {
            0 | 1 => writeln!(text, "{shape}{value};"),
            2 => writeln!(text, ".visible {shape}{value};"),
            3 => writeln!(text, ".weak {shape}{value};"),
            4 => writeln!(text, ".func f{index}() {{ {shape}{value}; ret; }}"),
            5 => writeln!(text, ".extern {shape};"),
            _ => writeln!(text, ".extern {shape};")
                .and(writeln!(definitions, ".visible {shape}{value};")),
        }
        .unwrap();
    }
    format!("{HEADER}{text}{definitions}.visible .entry k() {{ ret; }}\n")
}

#[test]
fn every_variable_is_where_ptxas_puts_it() {
    let folder = Folder::new();
    for (seed, arch) in [75, 86, 90, 100, 120].into_iter().enumerate() {
        let ptx = declarations(seed);
        folder.write("bank.ptx", &ptx);
        let module = Module::parse(&ptx).unwrap();
        for (relocatable, flag) in [(false, "-O3"), (true, "-c")] {
            folder.run(&format!("ptxas -arch=sm_{arch} {flag} bank.ptx -o out"));
            let bytes = folder.read("out");
            let cubin = Cubin::parse(&bytes).unwrap();
            let symbols = cubin.bank_symbols();
            let layout = BankLayout::of_build(&module, relocatable, |_| true);
            for (index, variable) in (0..).zip(&module.variables) {
                let symbol = symbols.iter().find(|it| it.name == variable.name);
                let offset = symbol.map(|it| it.offset);
                assert_eq!(layout.offset(index), offset, "{} {flag}", variable.name);
            }
            assert_eq!(layout.bytes(), cubin.layout().unwrap().used, "{flag}");
        }
        // The module has undefined constants, so it is read as the relocatable one.
        let [predicted, built] = [ptx.into_bytes(), folder.read("out")].map(|file| {
            let symbols = layouts(&file).unwrap().remove(0).symbols.into_iter();
            let places = symbols.map(|it| (it.name, it.offset, it.size));
            places.collect::<Vec<_>>()
        });
        assert_eq!(predicted, built);
    }
}

#[test]
fn a_bank_that_fits_only_with_visible_symbols_first_fits() {
    let ptx = format!("{HEADER}.const .b8 a[1];\n.visible .const .align 16 .b8 b[65528];");
    assert_eq!(layouts(ptx.as_bytes()).unwrap()[0].used, 65_529);
    let module = Module::parse(&ptx).unwrap();
    let whole = BankLayout::of(&module, |_| true);
    assert_eq!((whole.offset(0), whole.offset(1)), (Some(65_528), Some(0)));
    let without_b = BankLayout::of(&module, |variable| variable != 1);
    assert_eq!((without_b.offset(0), without_b.offset(1)), (Some(0), None));
    assert_eq!(without_b.bytes(), 1);
}

#[test]
fn the_size_saturates() {
    let ptx = format!(
        "{HEADER}.const .b8 a[{0}], b[{0}]; .const .u64 c;",
        u64::MAX - 1
    );
    let layout = BankLayout::of(&Module::parse(&ptx).unwrap(), |_| true);
    assert_eq!(layout.bytes(), u64::MAX);
}
