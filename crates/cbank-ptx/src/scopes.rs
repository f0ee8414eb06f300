//! What each name means at one point of a function's body.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Register, Space, Symbol, Term, Variable};

#[derive(Clone, Copy)]
struct Binding {
    /// Rises with each declaration, so the highest is the innermost.
    serial: u32,
    /// `None` for a register.
    symbol: Option<Symbol>,
    family_size: Option<u64>,
    bytes: u32,
}

#[derive(Default)]
pub(crate) struct Scopes<'a> {
    bindings: FxHashMap<&'a str, SmallVec<[Binding; 1]>>,
    /// The names in scope, in order of declaration.
    declared: Vec<&'a str>,
    /// For each open scope, how many names were declared before it.
    marks: Vec<usize>,
    serial: u32,
    /// Whether a name such as `%r1` is declared outside a family. Looking for one is costly.
    has_numbered_names: bool,
    /// Registers get their numbers on first use, since `%r<N>` can declare billions.
    registers: FxHashMap<(u32, u64), Register>,
    /// Each register's name and size in bytes.
    pub used: Vec<(&'a str, u32)>,
}

impl<'a> Scopes<'a> {
    pub fn open(&mut self) {
        self.marks.push(self.declared.len());
    }

    pub fn close(&mut self) {
        for name in self.declared.drain(self.marks.pop().unwrap_or(0)..) {
            self.bindings.entry(name).or_default().pop();
        }
    }

    /// Declares a register, or a variable that `symbol` stands for.
    pub fn declare(&mut self, variable: &Variable<'a>, symbol: Symbol) {
        self.serial += 1;
        self.has_numbered_names |= matches!(variable.name.as_bytes(), [b'%', .., b'0'..=b'9']);
        self.declared.push(variable.name);
        let stack = self.bindings.entry(variable.name).or_default();
        stack.push(Binding {
            serial: self.serial,
            symbol: (variable.space != Space::Register).then_some(symbol),
            family_size: variable.family_size,
            bytes: variable.size.unwrap_or(0) as u32,
        });
    }

    pub fn resolve(&mut self, name: &'a str) -> Option<Term<'a>> {
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let stem = &name[..name.len() - digits];
        let member = name[stem.len()..].parse::<u64>().ok().and_then(|number| {
            let covers = |binding: &Binding| binding.family_size.is_some_and(|size| number < size);
            Some((self.innermost(stem, covers)?, number))
        });
        let single = (digits == 0 || !name.starts_with('%') || self.has_numbered_names)
            .then(|| self.innermost(name, |binding| binding.family_size.is_none()))
            .flatten();
        let candidates = member.into_iter().chain(single.zip(Some(0)));
        let (binding, number) = candidates.max_by_key(|(binding, _)| binding.serial)?;
        if let Some(symbol) = binding.symbol {
            return Some(Term::Symbol(symbol));
        }
        let register = self.registers.entry((binding.serial, number));
        Some(Term::Register(*register.or_insert_with(|| {
            self.used.push((name, binding.bytes));
            Register(self.used.len() as u32 - 1)
        })))
    }

    fn innermost(&self, name: &str, fits: impl Fn(&Binding) -> bool) -> Option<Binding> {
        // A valid body declares a name at most twice in a scope: alone, and as a family.
        let stack = self.bindings.get(name)?.iter().rev().copied();
        stack.take(2 * crate::MAX_NESTING + 4).find(fits)
    }
}
