//! Syntax that is new, unusual or unknown. It is either read rightly or reported.

use cbank_ptx::{Code, Flow, Module};

/// A module with `outside` on line 4, `header` on line 6 and `body` on line 8, if each is one line.
fn module(outside: &str, header: &str, body: &str) -> String {
    format!(
        ".version 9.5\n.target sm_90\n.address_size 64\n{outside}
        .const .b8 table[8]; .entry k(.param .u64 p)\n{header}
        {{ .reg .b32 %r<9>; .reg .pred %p<3>;\n{body}
        add.s32 %r1, %r1, 1024;
        }}
        .entry other() {{ ret; }}"
    )
}

/// The lines that are not understood at module scope and in `k`, after checking that nothing
/// after the text in question was swallowed.
fn reported(text: &str) -> (Option<u32>, Option<u32>) {
    let module = Module::parse(text).unwrap_or_else(|error| panic!("{error} in {text}"));
    let [.., k, other] = &module.functions[..] else {
        panic!("a function is missing from {text}");
    };
    assert_eq!(module.variables.last().unwrap().size, Some(8), "{text}");
    let code = Code::new(&module, k).unwrap();
    let last = code.instructions.last().unwrap();
    assert_eq!(last.span.of(text), "add.s32 %r1, %r1, 1024;", "{text}");
    assert_eq!((k.name, other.not_understood), ("k", None));
    (module.not_understood, k.not_understood)
}

#[test]
fn the_directives_of_ptx_9_5_are_understood() {
    for outside in [
        ".metadata_section { .metadata_domain 1\n.metadata 0 { \"}\", .b32 0 } }",
        ".nv_intermediate_source_section { .code_block { .ir_name: \"x\" .sourceFileName: 2
        .source_begin\n} /* # \" x.source_end\n.source_end\n} }",
        ".section .nv.debug_info\n{\n.b8 1\n}",
        ".file 1 \"a.cu\", 17, 20",
        "@@DWARF .byte 0x2b, 0x00",
        "#line 4 \"a.cu\"\n# 9 \"b.cu\" 1",
        ".pragma \"nounroll\";",
        ".align 4 .const .f32 a[] = {.5, -1.0e-3};",
        ".global .attribute(.unified(1, 2), .managed) .u8 a[] = {0xFF00(generic(table) + 4)};",
        ".global .samplerref s = {filter_mode = nearest};",
    ] {
        assert_eq!(
            reported(&module(outside, "", "")),
            (None, None),
            "{outside}"
        );
    }
    for header in [
        ".language \"cuda c++\", 4 .minperctamemory 16 .minnctapersm 2",
        ".reqntid 32, 2 .reqnctapercluster 2, 1, 1 .blocksareclusters .explicitcluster",
        ".maxclusterrank 4 .abi_preserve 8 .abi_preserve_control 2 .noreturn",
    ] {
        assert_eq!(reported(&module("", header, "")), (None, None), "{header}");
    }
    for body in [
        ".loc 1 3 1\n.loc_intermediate 2 1 1",
        ".loc 1 3 1 .loc_intermediate 2 1 1 mov.u32 %r1, 0;",
        ".loc 1 3 1, function_name .debug_str+8, inlined_at 1 2 3\ncall.uni\nother;",
        "P: .callprototype (.param .b32 _) _ (.param .b32 _); T: .calltargets other;",
        "ld.weak.const.ca.v2.u32 {%r1, %r2}, [table+-4]; ld.param::entry.u32 %r1, [p];",
        "new.sp::2:4.b32 %r1, %r2;",
    ] {
        assert_eq!(reported(&module("", "", body)), (None, None), "{body}");
    }
}

#[test]
fn unknown_syntax_at_module_scope_is_reported() {
    for outside in [
        ".new 1 2",
        ".new 1,\n2, \"x\";",
        ".new { .inner { 1; } }",
        ".new\n{\n.b8 1\n}",
        ".new .const .b8 a[4];",
        ".new .func f() { ret; }",
        ".target sm_75",
        ".address_size 32",
        ".file 1 \"folder\" \"a.cu\"",
        ".section .debug_info, 4 { }",
        "#define table \\\n other",
        "#include \"a.ptx\"",
        "#if 0\n#endif",
        ".const .new .b8 a[4];",
        ".const .e9m9 a[4];",
        ".const[2] .b8 a[4];",
        ".const .b8 a[2*4];",
        ".const .b8 a[WARP_SZ];",
        ".const .align 2*2 .b8 a[4];",
        ".const .align (4) .b8 a[4];",
        ".const .align 4 .align 8 .b8 a[4];",
        ".const .b8 a<3>;",
        ".const .b8 a[4] .new;",
        ".const .u64 a = new(table);",
        ".const .b8 a[] = \"text\";",
        ".global .attribute(.new) .b8 a;",
        ".const .b8\n#line 1 \"a\"\na[4];",
    ] {
        let (at_module_scope, _) = reported(&module(outside, "", ""));
        assert_eq!(at_module_scope, Some(4), "{outside}");
    }
    let text = module("", "", "").replace("sm_90", "sm_90, map_f64_to_f32");
    assert_eq!(reported(&text), (Some(2), None));
}

#[test]
fn unknown_syntax_in_a_function_is_reported_for_that_function() {
    for header in [
        ".new 4",
        ".new \"x\";",
        ".new { 1, 2 }",
        ".maxntid 32*2",
        ".maxntid 32, 1, 1, 1",
        ".maxnreg 32 .maxnreg 64",
        ".reqntid WARP_SZ",
    ] {
        assert_eq!(
            reported(&module("", header, "")),
            (None, Some(6)),
            "{header}"
        );
    }
    for parameter in [
        ".param .new .u64 p",
        ".param .b8 p[2*4]",
        ".param .u64 p .new(1, 2)",
    ] {
        let text = module("", "", "").replace(".param .u64 p", parameter);
        assert_eq!(reported(&text), (None, Some(5)), "{parameter}");
    }
    for body in [
        ".new 2 1 1",
        ".new 2,\n1;",
        ".new { 1; { 2 } }",
        ".target sm_90",
        ".loc 1 2",
        ".loc 1 2 3 4",
        ".loc 1 2 3 is_stmt 0",
        ".loc 1 2 3, discriminator 4",
        ".loc_intermediate 1 2 3, inlined_at 1 2 3",
        ".pragma \"nounroll\"",
        ".extern .func (.param .b32 r) g\n(\n.param .b32 x\n)\n;",
        ".reg .new %x;",
        ".local .b8 a[4+4];",
        ".local .u32 a<3>;",
        "ld .const .u32 %r1, [table];",
        "add.s32\n.sat %r1, %r1, 1;",
        "ld.const.new.u32 %r1, [table];",
        "ld.const::new.u32 %r1, [table];",
        "ld.param.new.u32 %r1, [p];",
        "ld.const.u32 %r1, [table+2*2];",
        "ld.const.u32 %r1, table[%r2];",
        "ld.const.u32 %r1, [table], %r2;",
    ] {
        assert_eq!(reported(&module("", "", body)), (None, Some(8)), "{body}");
    }
}

#[test]
fn a_macro_in_one_body_could_change_the_next() {
    assert_eq!(
        reported(&module("", "", "#define ret trap")),
        (Some(8), Some(8))
    );
}

#[test]
fn a_prototype_that_is_not_understood_marks_its_definition() {
    let text = module(".func f() .new 1;\n.func f() { ret; }", "", "");
    assert_eq!(
        Module::parse(&text).unwrap().functions[0].not_understood,
        Some(4)
    );
}

#[test]
fn an_operator_can_make_an_initialiser_other_than_zero() {
    let text = module(
        ".const .u32 a = !0, b = 0; .const .f32 c = -0.0, d = .5;",
        "",
        "",
    );
    let variables = Module::parse(&text).unwrap().variables;
    let zeros: Vec<_> = variables.iter().map(|it| it.all_zero).collect();
    assert_eq!(zeros, [false, true, false, false, true]);
}

/// Whether the instruction is known, the registers that it may write, and how many sources it has.
fn effects(instruction: &str) -> (bool, String, usize) {
    let text = module("", "", &format!(".reg .v2 .b32 %v; {instruction};"));
    let module = Module::parse(&text).unwrap();
    let code = Code::new(&module, &module.functions[0]).unwrap();
    let it = &code.instructions[0];
    let written: Vec<_> = it.written().map(|it| code.register_name(it)).collect();
    (it.is_known(), written.join(" "), it.sources().len())
}

#[test]
fn a_known_instruction_writes_only_its_outputs() {
    for (instruction, written, sources) in [
        ("mad.wide.u32 %r1, %r2, 4, %r3", "%r1", 3),
        ("st.global.v2.u32 [%r1], {%r2, %r3}", "", 2),
        ("st.global.u32 table[%r1], %r2", "", 2),
        ("setp.lt.and.u32 %p1|%p2, %r1, %r2, !%p0", "%p1 %p2", 3),
        ("shfl.sync.up.b32 %r1|%p1, %r2, 1, 0, -1", "%r1 %p1", 4),
        ("elect.sync _|%p1, %r1", "%p1", 1),
        ("match.all.sync.b32 %r1|%p1, %r2, %r3", "%r1 %p1", 2),
        (
            "lop3.or.b32 %r1|%p1, %r2, %r3, %r4, 0x80, %p2",
            "%r1 %p1",
            5,
        ),
        (
            "tex.1d.v4.u32.s32 {%r1,%r2,%r3,%r4}|%p1, [%r5, {%r6}]",
            "%r1 %r2 %r3 %r4 %p1",
            1,
        ),
        ("bar.sync %r1, %r2", "", 2),
        ("bar.red.popc.u32 %r1, 0, %p1", "%r1", 2),
        ("mbarrier.init.shared.b64 [%r1], %r2", "", 2),
        (
            "mbarrier.try_wait.parity.shared.b64 %p1, [%r1], %r2",
            "%p1",
            2,
        ),
        (
            "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r1,%r2}, %r3, %r4, %p1, 1, 1, 0, 0",
            "%r1 %r2",
            8,
        ),
        (
            "tcgen05.ld.sync.aligned.16x32bx2.x1.b32 {%r1}, [%r2], 16",
            "%r1",
            2,
        ),
        (
            "tcgen05.ld.red.sync.aligned.32x32b.x2.max.u32 {%r1,%r2}, %r3, [%r4]",
            "%r1 %r2 %r3",
            1,
        ),
        (
            "tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, %r2",
            "",
            2,
        ),
        (
            "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p1, %r1",
            "%p1",
            1,
        ),
        ("call.uni (%r1), other, (%r2)", "%r1", 2),
        ("call %r1, (%r2), P", "", 3),
    ] {
        assert_eq!(
            effects(instruction),
            (true, written.into(), sources),
            "{instruction}"
        );
    }
}

#[test]
fn an_unknown_instruction_may_read_and_write_all_that_it_names() {
    for (instruction, written, sources) in [
        ("new.u32 %r1, %r2, [%r3+4], 5", "%r1 %r2 %r3", 4),
        ("new [%r1], {%r2, %r3}", "%r1 %r2 %r3", 2),
        ("add.new.u32 %r1, %r2, %r3", "%r1 %r2 %r3", 3),
        ("add.u32 %r1, %r2, %r3, %r4", "%r1 %r2 %r3 %r4", 4),
        ("ld.global.u32 %r1, %p1, [%r2]", "%r1 %p1 %r2", 3),
        ("st.red.new.u32 [%r1], %r2", "%r1 %r2", 2),
        (
            "mbarrier.try_wait.shared.b64 %p1, %r1, [%r2], %r3",
            "%p1 %r1 %r2 %r3",
            4,
        ),
        ("mov.u32 %v.x, %r1", "%v %r1", 2),
        ("mov.u32", "", 0),
    ] {
        assert_eq!(
            effects(instruction),
            (false, written.into(), sources),
            "{instruction}"
        );
    }
}

fn successors_of_first(body: &str) -> usize {
    let text = module("", "", body);
    let module = Module::parse(&text).unwrap();
    let flow = Flow::new(&Code::new(&module, &module.functions[0]).unwrap()).unwrap();
    flow.successors(flow.block_of(0).unwrap()).len()
}

#[test]
fn an_unknown_instruction_may_branch_to_a_label_that_it_names_or_go_on() {
    assert_eq!(successors_of_first("new L, %r1; ret; L:"), 2);
    assert_eq!(successors_of_first("bra.new L; ret; L:"), 2);
    assert_eq!(successors_of_first("bra L; ret; L:"), 1);
}

#[test]
fn a_jump_table_may_name_a_family_of_labels() {
    let body = "T: .branchtargets N<2>, M; brx.idx %r1, T; N: ret; N0: ret; N1: ret; M:";
    assert_eq!(successors_of_first(body), 3);
}
