//! A kernel's settings: the scalars that the host gives it as parameters, fields or `__constant__` variables.

use super::number::{Class, Number};
use crate::rng::Rng;

/// The most that a struct of settings takes, and so any argument that holds settings.
pub const SETTING_BYTES: usize = 256;

/// Where a setting lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seat {
    Parameter,
    /// In the struct `fields`, which is passed by value.
    Field,
    Constant,
    ConstantField,
}

/// The values under which a setting's uses are safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Domain {
    Any,
    /// From the first to the second.
    Within(i64, i64),
}

#[derive(Clone, Debug)]
pub(super) struct Setting {
    /// How the kernel names it.
    pub text: String,
    pub number: Number,
    pub domain: Domain,
    pub seat: Seat,
    /// In its struct, or else 0.
    pub offset: usize,
}

impl Setting {
    pub fn value(&self, is_edge: bool, rng: &mut Rng) -> u64 {
        let Domain::Within(low, high) = self.domain else {
            return match is_edge {
                true => self.number.edge(rng),
                false => self.number.ordinary(rng),
            };
        };
        let span = (high - low + 1) as u32;
        let value = match is_edge {
            true => rng
                .pick(&[low, high, high, high - 1, 0, 1])
                .clamp(low, high),
            false if rng.one_in(3) => low + i64::from(rng.below(span.min(8))),
            false => low + i64::from(rng.below(span)),
        };
        self.number.truncate(value as u64)
    }

    pub fn is_float_zero(&self, value: u64) -> bool {
        self.number.class == Class::Float && value << (65 - self.number.bits) == 0
    }

    /// A value that a careless comparison would take for this one: the other zero, or other high bits.
    pub fn near(&self, value: u64, rng: &mut Rng) -> u64 {
        let bits = self.number.bits;
        if self.domain != Domain::Any {
            let mut others = (0..16).map(|_| self.value(false, rng));
            return others.find(|&it| it != value).unwrap_or(value);
        }
        let any = rng.below(bits);
        let bit = rng.pick(&[0, bits / 2, bits - 1, any]);
        value
            ^ 1 << if self.is_float_zero(value) {
                bits - 1
            } else {
                bit
            }
    }
}

/// What holds some settings: an argument or a symbol.
pub(super) struct Holder<'s> {
    pub name: &'s str,
    /// By their number among the kernel's.
    pub members: Vec<usize>,
}

/// They are added as the body asks for them, so that the kernel reads each.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub all: Vec<Setting>,
}

impl Settings {
    fn struct_bytes(&self, seat: Seat) -> usize {
        let last = self.all.iter().rfind(|it| it.seat == seat);
        last.map_or(0, |it| it.offset + it.number.bytes())
    }

    /// Returns the new setting's text.
    pub fn add(&mut self, kernel: &str, number: Number, domain: Domain, seat: Seat) -> String {
        let name = format!("s{}", self.all.len());
        let offset = self.struct_bytes(seat).next_multiple_of(number.bytes());
        let (seat, text, offset) = match seat {
            Seat::Parameter => (seat, name, 0),
            Seat::Field if offset < SETTING_BYTES => (seat, format!("fields.{name}"), offset),
            Seat::ConstantField if offset < SETTING_BYTES => {
                (seat, format!("{kernel}_config.{name}"), offset)
            }
            _ => (Seat::Constant, format!("{kernel}_constant_{name}"), 0),
        };
        self.all.push(Setting {
            text: text.clone(),
            number,
            domain,
            seat,
            offset,
        });
        text
    }

    fn holders(&self, single: Seat, field: Seat) -> Vec<Holder<'_>> {
        let seated = |seat| (0..self.all.len()).filter(move |&it| self.all[it].seat == seat);
        let whole = Some(Vec::from_iter(seated(field))).filter(|it| !it.is_empty());
        let holder = |members: Vec<usize>| {
            let text = self.all[members[0]].text.as_str();
            let name = text.split_once('.').map_or(text, |it| it.0);
            Holder { name, members }
        };
        let singles = seated(single).map(|it| vec![it]);
        singles.chain(whole).map(holder).collect()
    }

    /// In the order of [`Self::parameters`].
    pub fn arguments(&self) -> Vec<Holder<'_>> {
        self.holders(Seat::Parameter, Seat::Field)
    }

    pub fn symbols(&self) -> Vec<Holder<'_>> {
        self.holders(Seat::Constant, Seat::ConstantField)
    }

    /// What a holder contains, given the values of all settings.
    pub fn contents(&self, holder: &Holder, values: &[u64]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &member in &holder.members {
            let Setting { number, offset, .. } = self.all[member];
            // Padding is not zero, so that a comparison that takes it in shows.
            bytes.resize(offset, 0xa5);
            bytes.extend(&values[member].to_le_bytes()[..number.bytes()]);
        }
        bytes
    }

    /// The most room that they take in the bank.
    pub fn bank_bytes(&self) -> u32 {
        (self.struct_bytes(Seat::ConstantField) + 32 * self.symbols().len()) as u32
    }

    fn type_of(&self, kernel: &str, holder: &Holder) -> String {
        match &self.all[holder.members[0]] {
            Setting {
                seat: seat @ (Seat::Field | Seat::ConstantField),
                ..
            } => format!("{kernel}_{seat:?}s"),
            single => single.number.name.to_owned(),
        }
    }

    pub fn declarations(&self, kernel: &str, rng: &mut Rng) -> String {
        let mut text = String::new();
        for seat in [Seat::Field, Seat::ConstantField] {
            let members = self.all.iter().enumerate().filter(|it| it.1.seat == seat);
            let members =
                String::from_iter(members.map(|(n, it)| format!("{} s{n}; ", it.number.name)));
            if !members.is_empty() {
                // An aligned struct is read in vectors.
                let alignment = rng.pick(&["", "__align__(16) "]);
                text += &format!("struct {alignment}{kernel}_{seat:?}s {{ {members}}};\n");
            }
        }
        for holder in self.symbols() {
            text += &format!(
                "__constant__ {} {};\n",
                self.type_of(kernel, &holder),
                holder.name
            );
        }
        text
    }

    /// What they add to the end of the kernel's parameters.
    pub fn parameters(&self, kernel: &str) -> String {
        let declare = |it: &Holder| format!(", {} {}", self.type_of(kernel, it), it.name);
        self.arguments().iter().map(declare).collect()
    }
}
