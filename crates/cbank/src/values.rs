//! Values of flags that several verbs take.

use cbank_binary::Arch;
use cbank_lint::Rule;
use clap::builder::{PossibleValuesParser, TypedValueParser};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn parse_arch(name: &str) -> Result<Arch, &'static str> {
    Arch::from_name(name).ok_or("expected an architecture such as sm_90")
}

/// Lets clap list the rules in `--help`, and suggest one for a typing error.
pub fn rule_parser() -> impl TypedValueParser<Value = Rule> {
    PossibleValuesParser::new(Rule::ALL.iter().map(|rule| rule.name()))
        .try_map(|name| Rule::named(&name).ok_or("no rule has this name"))
}
