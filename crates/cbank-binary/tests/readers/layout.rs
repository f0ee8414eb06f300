//! Symbols, parameters and reads, from cubins and from PTX.

use cbank_binary::{Kernel, Layout, Tracing, copies, demangle, link_totals};

use crate::folder::{Folder, layouts};

fn build(flags: &str) -> Layout {
    layouts(&Folder::new().nvcc(&format!("{flags} banks.cu")))
        .unwrap()
        .remove(0)
}

fn kernel<'a>(layout: &'a Layout, name: &str) -> &'a Kernel {
    layout
        .kernels
        .iter()
        .find(|kernel| kernel.name == name)
        .unwrap()
}

/// The sorted names of what a kernel reads, and how they were found.
fn reads(layout: &Layout, name: &str) -> (String, Tracing) {
    let kernel = kernel(layout, name);
    let names = kernel
        .reads
        .iter()
        .map(|&index| demangle(&layout.symbols[index].name));
    let mut names: Vec<_> = names.collect();
    names.sort();
    (names.join(" "), kernel.tracing)
}

#[test]
fn symbols_have_their_offset_size_and_contents() {
    let layout = build("-arch=sm_90 -cubin");
    let symbols: Vec<_> = (layout.symbols.iter())
        .map(|it| (demangle(&it.name), it.offset, it.size, it.all_zero))
        .collect();
    let expected = [
        ("gains".into(), 0, 16, false),
        ("bytes".into(), 16, 7, true),
        ("unread".into(), 24, 8, true),
        ("filter::weights".into(), 32, 256, true),
    ];
    assert_eq!(symbols, expected);
    assert_eq!((layout.used, layout.param_limit), (288, 32_764));
    assert!(!layout.is_relocatable && !layout.is_rewritten);
}

#[test]
fn the_layout_of_ptx_is_the_one_that_ptxas_gives_it() {
    for (arch, base) in [
        (75, 0x160),
        (89, 0x160),
        (90, 0x210),
        (100, 0x380),
        (120, 0x380),
    ] {
        let folder = Folder::new();
        folder.run(&format!(
            "nvcc -arch=sm_{arch} -cubin --keep banks.cu -o banks.cubin"
        ));
        let [cubin, ptx] =
            ["banks.cubin", "banks.ptx"].map(|name| layouts(&folder.read(name)).unwrap().remove(0));
        assert_eq!((&ptx.symbols, ptx.used), (&cubin.symbols, cubin.used));
        assert_eq!(ptx.kernels.len(), 5);
        for predicted in &ptx.kernels {
            let params = |it: &Kernel| (it.param_base, it.param_bytes, it.params.clone());
            assert_eq!(
                params(predicted),
                params(kernel(&cubin, &predicted.name)),
                "sm_{arch}"
            );
        }
        assert_eq!(kernel(&cubin, "bare").param_base, base);
        let big = kernel(&cubin, "big")
            .params
            .iter()
            .map(|it| (it.offset, it.size));
        assert_eq!(big.collect::<Vec<_>>(), [(0, 1), (1, 5000), (5008, 8)]);
    }
}

#[test]
fn machine_code_tells_fixed_reads_and_admits_to_indexed_ones() {
    for arch in [75, 86, 90, 100, 120] {
        let layout = build(&format!("-arch=sm_{arch} -cubin"));
        assert_eq!(
            reads(&layout, "fixed"),
            ("bytes gains".into(), Tracing::MachineCode)
        );
        assert_eq!(reads(&layout, "bare"), ("".into(), Tracing::MachineCode));
        assert_eq!(reads(&layout, "indexed"), ("".into(), Tracing::Incomplete));
        assert!(!layout.knows_all_readers(2));
    }
}

#[test]
fn ptx_and_relocations_tell_every_read() {
    for (flags, tracing) in [
        ("-ptx", Tracing::Ptx),
        ("-fatbin", Tracing::Ptx),
        ("-fatbin -G", Tracing::Ptx),
        ("-cubin -rdc=true", Tracing::MachineCode),
    ] {
        let layout = build(&format!("-arch=sm_90 {flags}"));
        assert_eq!(
            reads(&layout, "indexed"),
            ("gains".into(), tracing),
            "{flags}"
        );
        assert_eq!(
            reads(&layout, "calling"),
            ("filter::weights".into(), tracing),
            "{flags}"
        );
        assert_eq!(reads(&layout, "fixed").0, "bytes gains");
        assert!((0..4).all(|symbol| layout.knows_all_readers(symbol)));
    }
}

#[test]
fn an_arena_is_told_from_other_symbols() {
    let folder = Folder::new();
    let header = cbank_testkit::repository_path("crates/cbank-arena/include/cbank/view.cuh");
    let source = r#"CBANK_ARENA(tables, 16);
        namespace named { CBANK_ARENA(inner, 16); __constant__ int tables; }
        namespace { CBANK_ARENA(hidden, 16); }
        __global__ void read(cbank::view<int, hidden> view, int *out) { *out = view[0]; }
        void launch() { read<<<1, 1>>>({}, nullptr); }"#;
    folder.write(
        "arenas.cu",
        &(std::fs::read_to_string(header).unwrap() + source),
    );
    for form in ["-ptx", "-cubin", "-cubin -rdc=true"] {
        let file = folder.nvcc(&format!("-arch=sm_90 {form} arenas.cu"));
        let layout = layouts(&file).unwrap().remove(0);
        assert_eq!(layout.symbols.len(), 4);
        for symbol in &layout.symbols {
            let name = demangle(&symbol.name);
            assert_eq!(symbol.is_arena, name != "named::tables", "{form}: {name}");
        }
    }
}

#[test]
fn pointers_to_functions_and_to_tables_leave_the_readers_open() {
    let folder = Folder::new();
    folder.write(
        "pointers.cu",
        r#"__constant__ int called[4], pointed[4];
        __constant__ const int *pointer = pointed;
        __device__ int one(int i) { return called[i]; }
        __device__ int two(int i) { return i; }
        __device__ int (*choices[2])(int) = {one, two};
        extern "C" __global__ void choose(int *out) { *out = choices[*out](out[1]); }"#,
    );
    for form in ["-ptx", "-cubin"] {
        let file = folder.nvcc(&format!("-arch=sm_90 -rdc=true {form} pointers.cu"));
        let layout = layouts(&file).unwrap().remove(0);
        assert_eq!(reads(&layout, "choose").1, Tracing::Incomplete);
        for symbol in &layout.symbols {
            assert_eq!(symbol.address_escapes, symbol.name == "pointed");
            assert_eq!(symbol.all_zero, symbol.name != "pointer");
        }
    }
}

#[test]
fn a_rewritten_module_is_told_by_its_marker() {
    let folder = Folder::new();
    let ptx = ".version 8.0\n.target sm_90\n.address_size 64\n.global .u8 __cbank_rewritten;";
    folder.write("marked.ptx", ptx);
    for file in [ptx.into(), folder.nvcc("-arch=sm_90 -cubin marked.ptx")] {
        assert!(layouts(&file).unwrap()[0].is_rewritten);
    }
}

#[test]
fn linking_merges_exported_symbols_and_keeps_static_ones_apart() {
    let folder = Folder::new();
    let header = "template <int N> __constant__ int merged[N];
        namespace own { static __constant__ int copy[2]; }";
    let modules = ["a", "b"].map(|name| {
        let kernel =
            format!("__global__ void {name}(int *p) {{ *p = merged<8>[*p] + own::copy[*p]; }}");
        folder.write(&format!("{name}.cu"), &format!("{header}\n{kernel}"));
        layouts(&folder.nvcc(&format!("-arch=sm_90 -dc {name}.cu")))
            .unwrap()
            .remove(0)
    });
    let modules = modules.each_ref();
    let totals = link_totals(&modules);
    assert_eq!(
        (totals.len(), totals[0].used, totals[0].ranked.len()),
        (1, 32 + 8 + 8, 3)
    );
    let copies = copies(&modules);
    assert_eq!(
        (copies.len(), &*copies[0].name, copies[0].symbols.len()),
        (1, "own::copy", 2)
    );
}
