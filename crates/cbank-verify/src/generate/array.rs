//! An array outside the bank, as statements see it.

use super::element::Element;

#[derive(Clone, Debug)]
pub(super) struct Array {
    /// The address of its first element. It binds as tightly as a name.
    pub text: String,
    pub element: Element,
    pub len: u32,
    /// The struct whose member `values` it is, if that can be passed on whole.
    pub holder: Option<String>,
}

impl Array {
    pub fn new(text: impl Into<String>, element: Element, len: u32) -> Self {
        Self {
            text: text.into(),
            element,
            len,
            holder: None,
        }
    }

    pub fn inside(holder: &str, element: Element, len: u32) -> Self {
        Self {
            holder: Some(holder.to_owned()),
            ..Self::new(format!("{holder}.values"), element, len)
        }
    }

    pub fn bytes(&self) -> u32 {
        self.len * self.element.bytes()
    }
}
