//! The explanations of nvdisasm's listing, and the probes behind every named driver slot.

use std::collections::BTreeMap;

use cbank_binary::{Cubin, explain_listing};

use crate::folder::{Folder, layouts};

/// Each function's explanations, as lines of `access: meaning`. The cubin is the folder's `out`.
fn explanations(folder: &Folder) -> BTreeMap<String, String> {
    let (file, listing) = (folder.read("out"), folder.run("nvdisasm -c out"));
    let cubin = Cubin::parse(&file).unwrap();
    let mut all = BTreeMap::<_, String>::new();
    for line in explain_listing(&listing, &cubin, &layouts(&file).unwrap()[0]).unwrap() {
        let reads_a_bank = [" c[", "-c[", "|c["]
            .iter()
            .any(|start| line.text.contains(start));
        assert!(!reads_a_bank || !line.constants.is_empty(), "{}", line.text);
        let text = all
            .entry(cubin.functions()[line.function].name.clone())
            .or_default();
        text.extend(
            line.constants
                .iter()
                .map(|(access, what)| format!("{access}: {what}\n")),
        );
    }
    all
}

#[track_caller]
fn assert_explains(flags: &str, expected: &[(&str, &str)]) {
    let folder = Folder::new();
    folder.nvcc(&format!("{flags} -cubin banks.cu"));
    let found = explanations(&folder);
    for (kernel, line) in expected {
        assert!(
            found[*kernel].contains(line),
            "{flags}: no `{line}` in\n{}",
            found[*kernel]
        );
    }
    assert!(
        found.values().all(|text| !text.contains("unknown")),
        "{found:#?}"
    );
}

#[test]
fn each_kind_of_constant_is_named() {
    let common = [
        ("fixed", "parameter 2 + 0x4\n"),
        ("fixed", "fixed load: bytes + 0x5\n"),
        ("indexed", "indexed load: gains + 0x4 + R"),
        ("indexed", "reaches into another table"),
        ("big", "indexed load: parameter 1 + "),
        ("bare", "address of counter\n"),
    ];
    for arch in ["-arch=sm_90", "-arch=sm_120"] {
        assert_explains(arch, &common);
    }
    let operands = [
        ("fixed", "bank operand: gains + 0x4\n"),
        (
            "calling",
            "bank operand: literal 0x3ff3c0ca2a5b1d5d (1.2345678 as a double)\n",
        ),
    ];
    assert_explains("-arch=sm_75", &[&common[..], &operands].concat());
    assert_explains("-arch=sm_90", &[("indexed", "immediate: 1.5\n")]);
}

#[test]
fn relocations_are_named_before_linking() {
    let expected = [
        ("fixed", "bank operand: gains + 0x4\n"),
        ("indexed", "immediate: bank offset of gains\n"),
        ("indexed", "indexed load: gains\n"),
        ("calling", "(1.2345678 as a double)"),
    ];
    assert_explains("-arch=sm_75 -rdc=true", &expected);
}

/// PTX that leaves a value in `%value`, and the name that it must be given, if it is in the bank.
fn probes(arch: u32) -> Vec<(String, String)> {
    let special = |name: &str| format!("mov.u32 %word, %{name}; cvt.u64.u32 %value, %word;");
    let window = |space| format!("cvta.{space}.u64 %value, {space}_variable;");
    let mut probes = vec![
        ("mov.u64 %value, %gridid;".into(), "grid id".into()),
        (
            window("const"),
            "generic address of the __constant__ bank".into(),
        ),
        (window("local"), "generic address of local memory".into()),
    ];
    let mut triples = vec![("ntid", "blockDim."), ("nctaid", "gridDim.")];
    if arch == 90 {
        triples.push(("cluster_nctaid", "blocks in a cluster, "));
        triples.push(("nclusterid", "clusters in the grid, "));
    }
    for (register, name) in triples {
        let probe = |axis| {
            (
                special(&format!("{register}.{axis}")),
                format!("{name}{axis}"),
            )
        };
        probes.extend(["x", "y", "z"].map(probe));
    }
    if arch < 90 {
        probes.push((window("shared"), "generic address of shared memory".into()));
    }
    if arch < 100 {
        probes.push((
            special("dynamic_smem_size"),
            "size of dynamic shared memory".into(),
        ));
    }
    // This one is in the bank, and has not been given a name.
    probes.push((special("nsmid"), "unknown driver slot".into()));
    probes
}

#[test]
fn driver_slots_hold_what_they_are_named_after() {
    let folder = Folder::new();
    for arch in [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121] {
        let probes = probes(arch);
        let mut ptx = format!(".version 9.0\n.target sm_{arch}\n.address_size 64\n");
        ptx += ".const .b32 const_variable;\n";
        for (index, (code, _)) in probes.iter().enumerate() {
            ptx += &format!(
                ".entry probe{index}(.param .u64 out) {{
                    .reg .u64 %out, %value; .reg .u32 %word;
                    .shared .b32 shared_variable; .local .b32 local_variable;
                    ld.param.u64 %out, [out]; {code} st.global.u64 [%out], %value;
                }}\n"
            );
        }
        folder.write("probes.ptx", &ptx);
        folder.run(&format!("ptxas -arch=sm_{arch} probes.ptx -o out"));

        let found = explanations(&folder);
        for (index, (_, name)) in probes.iter().enumerate() {
            // Every kernel sets up its stack, and from sm_80 on a global store takes a descriptor.
            let mut expected = vec![name, "initial stack pointer", "parameter 0"];
            expected.extend((arch >= 80).then_some("descriptor for global memory accesses"));
            expected.sort_unstable();
            let mut named: Vec<_> = (found[&format!("probe{index}")].lines())
                .filter(|line| !line.starts_with("immediate"))
                .map(|line| line.split_once(": ").unwrap().1)
                .map(|name| {
                    name.trim_end_matches(", high half")
                        .trim_end_matches(" + 0x4")
                })
                .collect();
            named.sort_unstable();
            named.dedup();
            assert_eq!(named, expected, "sm_{arch}");
        }
    }
}
