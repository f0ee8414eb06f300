//! Finding the modules in each kind of file.

use cbank_binary::{Binary, EntryKind, Error};

use crate::folder::{Folder, layouts};

#[test]
fn every_compression_gives_the_same_modules() {
    let folder = Folder::new();
    folder.run("nvcc -arch=sm_90 -ptx banks.cu");
    folder.run("ptxas -arch=sm_90 banks.ptx -o banks.cubin");
    let images = "--image3=kind=elf,sm=90,file=banks.cubin --image3=kind=ptx,sm=90,file=banks.ptx";
    for (mode, flag) in [("none", 0), ("speed", 0x20), ("size", 0x80)] {
        folder.run(&format!(
            "fatbinary --create=out -64 -compress-all -compress-mode={mode} {images}"
        ));
        let file = folder.read("out");
        // The second byte of the first entry's flags shows that this mode is the codec meant.
        assert_eq!(file[16 + 41], flag, "{mode}");

        let binary = Binary::parse(&file).unwrap();
        let [cubin, ptx] = &binary.units[0].entries[..] else {
            panic!("{mode}")
        };
        assert_eq!(
            (cubin.kind(), ptx.kind()),
            (EntryKind::Cubin, EntryKind::Ptx)
        );
        assert!(
            cubin
                .bytes()
                .unwrap()
                .starts_with(&folder.read("banks.cubin"))
        );
        assert!(ptx.text().unwrap().trim_end().ends_with('}'));
    }
}

#[test]
fn ptx_is_a_module_of_its_own_only_where_no_cubin_was_made_for_it() {
    let file = Folder::new().nvcc(
        "-c banks.cu -gencode=arch=compute_75,code=[compute_75,sm_86] \
         -gencode=arch=compute_90a,code=[compute_90a,sm_90a] -gencode=arch=compute_100f,code=sm_100f",
    );
    let binary = Binary::parse(&file).unwrap();
    let unit = &binary.units[0];
    let mut modules: Vec<_> = (unit.modules())
        .map(|it| {
            format!(
                "{} {:?} from {}",
                it.arch(),
                it.kind(),
                unit.ptx_for(it.arch()).unwrap().arch()
            )
        })
        .collect();
    modules.sort();
    let expected = [
        "sm_100f Cubin from sm_90a",
        "sm_75 Ptx from sm_75",
        "sm_86 Cubin from sm_75",
        "sm_90a Cubin from sm_90a",
    ];
    assert_eq!(modules, expected);
}

#[test]
fn a_bare_cubin_keeps_its_suffix() {
    let file = Folder::new().nvcc("-arch=sm_90a -cubin banks.cu");
    assert_eq!(layouts(&file).unwrap()[0].arch.to_string(), "sm_90a");
}

#[test]
fn archives_may_be_nested_or_thin_and_hold_other_members() {
    let folder = Folder::new();
    folder.run("nvcc -arch=sm_90 -c banks.cu");
    folder.write("notes.txt", "not device code");
    folder.run("ar rc inner.a notes.txt banks.o");
    folder.run("ar rcS outer.a inner.a banks.o");
    folder.run("ar rcT thin.a banks.o");
    folder.run("ar rc plain.a notes.txt");

    let outer = folder.read("outer.a");
    let units = Binary::parse(&outer).unwrap().units;
    let members: Vec<_> = units.into_iter().map(|unit| unit.member.unwrap()).collect();
    assert_eq!(members, ["inner.a/banks.o", "banks.o"]);
    assert_eq!(
        Binary::parse(&folder.read("thin.a")).unwrap().thin_members,
        ["banks.o"]
    );
    assert!(matches!(
        layouts(&folder.read("plain.a")),
        Err(Error::NotCuda(_))
    ));
}

#[test]
fn ptx_is_recognised_behind_comments() {
    let text = b"\xef\xbb\xbf// one\n/* two */ .version 8.0\n.target debug, sm_86\n";
    assert_eq!(layouts(text).unwrap()[0].arch.number, 86);
}

#[test]
fn other_files_are_not_cuda() {
    let this_program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    for file in [&b""[..], b"// .version 8.0", b"\x7fELF\x01", &this_program] {
        assert!(matches!(layouts(file), Err(Error::NotCuda(_))));
    }
}
