//! The driver calls that the runtime makes within one of its own.

use std::cell::Cell;

/// What the driver has been asked since the runtime's call began.
#[derive(Clone, Copy, Default)]
pub struct Nested {
    pub copied_to: Option<u64>,
    pub looked_up: u64,
    pub lookups: u32,
}

thread_local!(static NESTED: Cell<Option<Nested>> = const { Cell::new(None) });

/// Whether this thread is in a call of the runtime, which then reports a failure itself.
pub fn is_inside() -> bool {
    NESTED.get().is_some()
}

pub fn note_copy(address: u64) {
    let copied_to = Some(address);
    NESTED.set(NESTED.get().map(|it| Nested { copied_to, ..it }));
}

pub fn note_lookup(looked_up: u64) {
    NESTED.set(NESTED.get().map(|it| Nested {
        looked_up,
        lookups: it.lookups + 1,
        ..it
    }));
}

pub fn begin() {
    NESTED.set(Some(Nested::default()));
}

pub fn end() -> Nested {
    NESTED.take().unwrap_or_default()
}
