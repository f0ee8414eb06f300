//! Finds the constants among the operands of one line of nvdisasm's output.

/// An instruction as nvdisasm prints it.
pub(super) struct Printed<'a> {
    /// With its modifiers: `LDC.64`.
    pub mnemonic: &'a str,
    operands: &'a str,
}

pub(super) enum Operand<'a> {
    /// A number that is part of the instruction.
    Immediate(&'a str),
    /// `` `(name) ``: a number that the linker will fill in.
    Relocated(&'a str),
    /// `c[bank][address]`, or `c[address]` when the linker will choose the bank too.
    Bank(Option<u8>, Address<'a>),
}

/// The sum of whichever parts are present.
#[derive(Default)]
pub(super) struct Address<'a> {
    pub register: Option<&'a str>,
    pub symbol: Option<&'a str>,
    pub offset: i64,
}

impl<'a> Printed<'a> {
    /// Reads a line such as `/*0050*/ @P0 LDC R2, c[0x3][R4+0x10] ;`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (_, text) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
        // Before sm_70, braces enclose a pair that issues together.
        let mut text = text.trim_matches([' ', '\t', '{', '}', ';']);
        if text.starts_with('@') {
            text = text.split_once(' ')?.1.trim_start();
        }
        let (mnemonic, operands) = text.split_once(' ')?;
        Some(Self { mnemonic, operands })
    }

    pub fn operands(&self) -> impl Iterator<Item = Operand<'a>> {
        self.operands
            .split(',')
            .filter_map(|text| parse_operand(text.trim()))
    }

    pub fn is_load(&self) -> bool {
        matches!(self.operation(), "LDC" | "ULDC" | "LDCU")
    }

    /// Whether a number among its operands is a value, rather than a barrier, a mode or a target.
    pub fn computes(&self) -> bool {
        let operation = self.operation().trim_start_matches('U');
        let families = ["F", "D", "H", "I", "VI", "MOV", "SEL"];
        operation != "DEPBAR" && families.iter().any(|family| operation.starts_with(family))
    }

    /// How many bytes it takes from a bank.
    pub fn operand_bytes(&self) -> u64 {
        let width = self
            .mnemonic
            .split('.')
            .find_map(|modifier| match modifier {
                "U8" | "S8" => Some(1),
                "U16" | "S16" => Some(2),
                "64" => Some(8),
                "128" => Some(16),
                _ => None,
            });
        match width {
            Some(bytes) if self.is_load() => bytes,
            _ if self.mnemonic.starts_with('D') => 8,
            _ => 4,
        }
    }

    fn operation(&self) -> &'a str {
        self.mnemonic.split('.').next().unwrap_or_default()
    }
}

fn parse_operand(text: &str) -> Option<Operand<'_>> {
    // Signs, absolute values and complements come first.
    let bare = text.trim_start_matches(['-', '+', '|', '~']);
    if let Some(rest) = bare.strip_prefix("c[") {
        let (first, rest) = rest.split_once(']')?;
        return Some(match rest.trim_start().strip_prefix('[') {
            Some(rest) => {
                let bank = parse_hex(first).and_then(|bank| bank.try_into().ok());
                Operand::Bank(bank, parse_address(rest.split_once(']')?.0))
            }
            None => Operand::Bank(None, parse_address(first)),
        });
    }
    if bare.starts_with('`') {
        return parse_address(bare).symbol.map(Operand::Relocated);
    }
    // `32@lo(name)` is half of an address, and not a number.
    let is_number = bare.starts_with(|first: char| first.is_ascii_digit()) && !bare.contains('@');
    (is_number || bare == "INF" || bare == "QNAN").then_some(Operand::Immediate(text))
}

fn parse_address(text: &str) -> Address<'_> {
    let mut address = Address::default();
    let mut is_relocated = false;
    for term in text.split('+') {
        is_relocated |= term.starts_with('`');
        let term = term.trim_matches(['`', '(', ')', ' ']);
        if let Some(offset) = parse_hex(term) {
            address.offset = address.offset.saturating_add(offset);
        } else if is_relocated {
            address.symbol = Some(term);
        } else if !term.ends_with("RZ") {
            address.register = Some(term);
        }
    }
    address
}

fn parse_hex(text: &str) -> Option<i64> {
    let (sign, digits) = text
        .split_once("0x")
        .filter(|(sign, _)| matches!(*sign, "" | "-"))?;
    let value = i64::from(u32::from_str_radix(digits, 16).ok()?);
    Some(if sign.is_empty() { value } else { -value })
}
