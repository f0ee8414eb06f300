//! Evaluates an index expression, such as `(tid >> 2) % 4`, for one lane.

use anyhow::{Context, Result, bail, ensure};

/// Far deeper than anything typed, and far from the end of the stack.
const MOST_NESTING: usize = 64;

/// C's binary operators, loosest first.
const OPERATORS: [&[&str]; 6] = [
    &["|"],
    &["^"],
    &["&"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// A number as C writes it, except that a leading zero does not make it octal.
pub fn parse_number(text: &str) -> Option<u64> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// `variable` gives each name's value.
pub fn evaluate(text: &str, variable: &mut dyn FnMut(&str) -> Option<i64>) -> Result<i64> {
    let mut parser = Parser {
        rest: text,
        variable,
        depth: 0,
    };
    let value = parser.binary(0)?;
    ensure!(
        parser.rest.trim().is_empty(),
        "expected an operator before `{}`",
        parser.rest.trim()
    );
    Ok(value)
}

struct Parser<'t, 'v> {
    rest: &'t str,
    variable: &'v mut dyn FnMut(&str) -> Option<i64>,
    depth: usize,
}

impl Parser<'_, '_> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn binary(&mut self, level: usize) -> Result<i64> {
        let Some(operators) = OPERATORS.get(level) else {
            return self.operand();
        };
        let mut left = self.binary(level + 1)?;
        while let Some(&operator) = operators.iter().find(|operator| self.eat(operator)) {
            let right = self.binary(level + 1)?;
            let shift = u32::try_from(right).ok();
            let result = match operator {
                "|" => Some(left | right),
                "^" => Some(left ^ right),
                "&" => Some(left & right),
                "<<" => shift.and_then(|by| left.checked_mul(2i64.checked_pow(by)?)),
                ">>" => shift.and_then(|by| left.checked_shr(by)),
                "+" => left.checked_add(right),
                "-" => left.checked_sub(right),
                "*" => left.checked_mul(right),
                "/" => left.checked_div(right),
                _ => left.checked_rem(right),
            };
            left = result.with_context(|| format!("{left} {operator} {right} has no value"))?;
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<i64> {
        if self.eat("(") {
            self.depth += 1;
            ensure!(
                self.depth <= MOST_NESTING,
                "parentheses nest deeper than {MOST_NESTING}"
            );
            let value = self.binary(0)?;
            ensure!(self.eat(")"), "a `(` is not closed");
            self.depth -= 1;
            return Ok(value);
        }
        let text = self.rest.trim_start();
        let end = text
            .find(|c: char| !c.is_alphanumeric() && c != '.')
            .unwrap_or(text.len());
        let (word, rest) = text.split_at(end);
        self.rest = rest;
        let number = parse_number(word).and_then(|number| number.try_into().ok());
        match number.or_else(|| (self.variable)(word)) {
            Some(value) => Ok(value),
            None if word.is_empty() => bail!("expected a number or a name before `{rest}`"),
            None => bail!("`{word}` is not a whole number, nor tid, lane, warp, block or random"),
        }
    }
}
