//! `cbank explain`: a rule's page.

use std::process::ExitCode;

use anyhow::Result;
use cbank_lint::Rule;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::{table, terminal};

/// Say what a rule finds, why that matters, and how to fix it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cbank explain divergent-read
  cbank explain                   list the rules")]
pub struct Arguments {
    /// The name in a finding's brackets
    #[arg(value_parser = rule_parser())]
    rule: Option<Rule>,
}

/// Lets clap list the rules in `--help`, and suggest one for a typing error.
pub fn rule_parser() -> impl TypedValueParser<Value = Rule> {
    PossibleValuesParser::new(Rule::ALL.iter().map(|rule| rule.name()))
        .try_map(|name| Rule::named(&name).ok_or("no rule has this name"))
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let row = |rule: &Rule| [rule.name(), rule.summary()].map(String::from);
    match arguments.rule {
        Some(rule) => terminal::print(rule.page())?,
        None => terminal::print(&table::columns(
            &Vec::from_iter(Rule::ALL.iter().map(row)),
            0,
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}
