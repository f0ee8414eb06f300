//! The reader, on the forms that PTX really takes and on broken text.

use cbank_ptx::{
    Code, Edits, Flow, Linkage, MAX_NESTING, Module, Operand, Space, Symbol, Term, Value,
};

const HEADER: &str = ".version 8.5\n.target sm_90a\n.address_size 64\n";

fn kernel(body: &str) -> String {
    format!("{HEADER}.entry k()\n{{\n.reg .b32 %r<9>; .reg .pred %p;\n{body}\n}}\n")
}

fn code_of(text: &str) -> Code<'_> {
    let module = Module::parse(text).unwrap();
    Code::new(&module, module.functions.last().unwrap()).unwrap()
}

#[test]
fn declarations_give_size_alignment_and_linkage() {
    let text = format!(
        "{HEADER}.extern .const .align 4 .b8 open[];
        .visible .const.align 16 .v2.f32 a[3][2], b = {{0f00000000, 0f3F800000}};
        .weak .const .u16 counted[] = {{0, 0x0, 0}};
        .global .attribute(.managed) .u64 p[2] = {{generic(a)+8, b}};"
    );
    let module = Module::parse(&text).unwrap();
    assert_eq!((module.version, module.arch), ((8, 5), 90));
    let found: Vec<_> = (module.variables.iter())
        .map(|v| (v.name, v.linkage, v.align, v.size, v.all_zero))
        .collect();
    let expected = [
        ("open", Linkage::Extern, 4, None, true),
        ("a", Linkage::Visible, 16, Some(48), true),
        ("b", Linkage::Visible, 16, Some(8), false),
        ("counted", Linkage::Weak, 2, Some(6), true),
        ("p", Linkage::Internal, 8, Some(16), false),
    ];
    assert_eq!(found, expected);
    let mentions = module.variables[4].mentions.iter();
    let mentions: Vec<_> = mentions.map(|m| (m.span.of(&text), m.generic)).collect();
    assert_eq!(mentions, [("a", true), ("b", false)]);
}

#[test]
fn a_header_gives_parameters_and_limits() {
    let text = format!(
        "{HEADER}.func (.param .b32 r) f(.param .b32 x);
        .entry k(.param .u64 .ptr.const.align 16 p, .param .align 4 .b8 s[12])
        .reqntid 8, 4 .maxnreg 40 .pragma \"nounroll\"; {{ ret; }}
        .func (.param .b32 r) f(.param .b32 x) {{ ret; }}"
    );
    let module = Module::parse(&text).unwrap();
    let [f, k] = &module.functions[..] else {
        panic!("a prototype and its definition are one function");
    };
    assert!(f.body.is_some() && !f.is_kernel && k.is_kernel);
    assert_eq!(k.required_block, Some([8, 4, 1]));
    assert_eq!(k.register_limit.unwrap().1.of(&text), ".maxnreg 40");
    assert_eq!(k.params[0].points_to, Some(Space::Const));
    assert_eq!((k.params[0].align, k.params[1].size), (8, Some(12)));
}

#[test]
fn strings_comments_and_sections_hide_their_punctuation() {
    let text =
        kernel(".pragma \"a;{//\"; // ; } é\n.loc 1 7 3\nnew.op.L2::x %r1, /* ; } */ {%r2, %r3};")
            + ".file 1 \"a;{.cu\"\n.section .debug_str {\nL: .b8 1,2\n}\n";
    let code = code_of(&text);
    assert_eq!(code.instructions.len(), 1);
    let instruction = &code.instructions[0];
    assert_eq!(instruction.opcode.text(), "new.op.L2::x");
    assert_eq!(
        (instruction.line, instruction.location.unwrap().line),
        (9, 7)
    );
    assert_eq!(code.operand_text(instruction, 1), "{%r2, %r3}");
    assert_eq!(Module::parse(&text).unwrap().files, [(1, "a;{.cu")]);
}

#[test]
fn a_statement_may_share_a_line_with_a_directive_that_has_no_semicolon() {
    let text = kernel(".loc 1 2 3 exit; .loc 1 4 5, function_name $L+8, inlined_at 1 2 3 ret;")
        + ".file 1 \"a.cu\", 17, 20 .const .b8 t[4];";
    let code = code_of(&text);
    let found = code
        .instructions
        .iter()
        .map(|it| (it.opcode.text(), it.location.unwrap().line));
    assert_eq!(found.collect::<Vec<_>>(), [("exit", 2), ("ret", 4)]);
    assert_eq!(Module::parse(&text).unwrap().variables[0].name, "t");
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let clean = kernel("mov.u32 %r1, 1;\nret;");
    for text in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("{clean}\0\0"),
    ] {
        let lines: Vec<_> = code_of(&text).instructions.iter().map(|i| i.line).collect();
        assert_eq!(lines, [7, 8]);
    }
}

#[test]
fn operands_resolve_to_the_innermost_name() {
    let text = kernel(
        ".const .b8 t[4]; ld.const.u8 %r1, [t+-1]; { .reg .b32 %r1, t; mov.b32 %r1, t; }
        add.s32 %r1, %tid.x, -010;",
    );
    let code = code_of(&text);
    let [load, inner, add] = &code.instructions[..] else {
        panic!("three instructions");
    };
    let table = Term::Symbol(Symbol::Local(0));
    assert_eq!(load.operands[1], Operand::Address(table, -1));
    assert_ne!(inner.operands[0], load.operands[0]);
    assert!(inner.operands[1].register().is_some());
    assert_eq!(add.operands[0], load.operands[0]);
    assert_eq!(add.operands[1], Operand::Plain(Term::Name("%tid.x")));
    assert_eq!(add.operands[2].integer(), Some(-8i64 as u64));
}

#[test]
fn a_use_sees_the_assignments_that_reach_it() {
    let text = kernel(
        "mov.u32 %r1, 0; mov.u32 %r2, 5;
        L: add.u32 %r1, %r1, %r2; { L: @%p bra L; } @%p bra L;
        add.u32 %r3, %r1, %r4; ret; mov.u32 %r1, 9;",
    );
    let code = code_of(&text);
    let flow = Flow::new(&code).unwrap();
    let register = |id: usize, at: usize| code.instructions[id].operands[at].register().unwrap();
    let (counter, step, unset) = (register(2, 1), register(2, 2), register(5, 2));
    let header = flow.block_of(2).unwrap();
    let seen = |id, register| flow.value_before(id, register);
    assert_eq!(seen(2, counter), Value::Merged(header, counter));
    assert_eq!(seen(2, step), Value::Assigned(1, step));
    assert_eq!(seen(5, counter), Value::Assigned(2, counter));
    assert_eq!(seen(5, unset), Value::Initial(unset));
    assert_eq!(flow.loops_around(flow.block_of(3).unwrap()).count(), 2);
    assert_eq!(flow.block_of(7), None);
    assert!(!flow.is_irreducible());
}

#[test]
fn a_jump_table_has_one_edge_to_each_target() {
    let text = kernel("T: .branchtargets A, B, A; brx.idx %r1, T; A: bra B; B: @%p bra A;");
    let flow = Flow::new(&code_of(&text)).unwrap();
    assert_eq!(flow.successors(flow.block_of(0).unwrap()).len(), 2);
    assert!(flow.is_irreducible());
}

#[test]
fn edits_keep_every_other_byte_and_map_lines_back() {
    let text = kernel("mov.u32  %r1, 1; // one\r\nret;");
    let code = code_of(&text);
    assert_eq!(Edits::default().apply(&text).text, text);
    let mut edits = Edits::default();
    edits.replace(code.operand_span(&code.instructions[0], 1), "2");
    edits.insert(code.instructions[0].span.start, "a;\nb;\n");
    let spliced = edits.apply(&text);
    assert_eq!(
        spliced.text,
        kernel("a;\nb;\nmov.u32  %r1, 2; // one\r\nret;")
    );
    let lines = [6, 7, 9, 10].map(|line| spliced.original_line(line).unwrap());
    assert_eq!(lines, [6, 7, 7, 8]);
}

#[test]
fn broken_text_gets_its_line_and_cause() {
    let deep = "{".repeat(MAX_NESTING + 1) + &"}".repeat(MAX_NESTING + 1);
    for (text, line, cause) in [
        (String::new(), 1, "not PTX"),
        ("\nint main() {}".into(), 2, "not PTX"),
        (".version 8.0\n.entry k() {}".into(), 2, "`.target`"),
        (kernel("ret;").replace("}\n", ""), 4, "cut short"),
        (kernel("ret") + ".entry j() { ret; }", 7, "no closing `;`"),
        (kernel("= 3;"), 7, "expected a statement"),
        (kernel("ret;") + "oops", 9, "found `oops`"),
        (kernel("ret;") + HEADER, 9, "second `.version`"),
        (kernel(&deep), 7, "limit of 256"),
    ] {
        let error = Module::parse(&text).unwrap_err();
        assert_eq!(error.line, line, "{error}");
        assert!(error.message.contains(cause), "{error}");
    }
    for (body, cause) in [("bra gone;", "`gone`"), ("@%q ret;", "`%q`")] {
        let text = kernel(body);
        let module = Module::parse(&text).unwrap();
        let error = Code::new(&module, &module.functions[0]).unwrap_err();
        assert!(error.line == 7 && error.message.contains(cause), "{error}");
    }
}

#[test]
fn an_inlined_instruction_knows_its_outermost_call() {
    let text = ".version 8.0\n.target sm_90\n.entry k() {
        .loc 1 9 3
        .loc 2 5 1, function_name $L__a, inlined_at 1 9 3
        .loc 2 2 1, function_name $L__b+4, inlined_at 2 5 1
        membar.gl;
        .loc 1 10 1
        ret;
    }";
    let module = Module::parse(text).unwrap();
    let code = Code::new(&module, &module.functions[0]).unwrap();
    assert_eq!(code.instructions[0].location.map(|it| it.line), Some(2));
    let call_line = |instruction| code.inlined_at(instruction).map(|it| it.line);
    assert_eq!([call_line(0), call_line(1)], [Some(9), None]);
}
