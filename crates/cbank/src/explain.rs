//! `cbank explain`: a rule's page.

use std::process::ExitCode;

use anyhow::Result;
use cbank_lint::Rule;
use cbank_text::table;

use crate::terminal;
use crate::values::rule_parser;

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

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let row = |rule: &Rule| [rule.name(), rule.summary()].map(String::from);
    match arguments.rule {
        Some(rule) => terminal::print(rule.page())?,
        None => terminal::print(&table::columns(
            &Vec::from_iter(Rule::ALL.iter().map(row)),
            ..0,
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}
