//! Expressions whose largest value is known.

/// A C++ expression with no side effects, and a value from 0 to `max`.
#[derive(Clone, Debug)]
pub(super) struct Value {
    /// Binds as tightly as a name.
    pub text: String,
    /// Past `i32::MAX` only if the expression is unsigned.
    pub max: u32,
}

impl Value {
    pub fn new(text: impl Into<String>, max: u32) -> Self {
        Self {
            text: text.into(),
            max,
        }
    }

    pub fn any(text: impl Into<String>) -> Self {
        Self::new(text, u32::MAX)
    }

    /// The expression, reduced only if it could reach `limit`.
    pub fn below(self, limit: u32) -> String {
        match self {
            Self { text, max } if max < limit => text,
            Self { text, .. } if limit.is_power_of_two() => format!("({text} & {})", limit - 1),
            Self { text, .. } => format!("({text} % {limit})"),
        }
    }
}
