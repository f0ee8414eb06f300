//! Uploads that returned an error. The driver has vouched for none of their pointers.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{call, log, modules, placeholders};
use crate::event::{Event, FailedCall, Target};
use crate::host::{self, ObjectFile};

const MOST_NAMES: usize = 1024;

/// By address, since a program may fail in a loop and reading a symbol table is slow.
static NAMES: Mutex<BTreeMap<u64, Option<String>>> = Mutex::new(BTreeMap::new());

/// A call that takes a symbol. C++ passes that by reference, so a pointer shows as the address of one.
pub fn of_symbol(name: &str, error: u32, symbol: u64, offset: u64, size: u64) {
    let word = host::read(symbol, 8).and_then(|it| it.try_into().ok());
    let behind = word
        .map(|it| target(u64::from_ne_bytes(it)))
        .filter(|it| it.variable.is_some() || it.text.is_some() || is_variable(it.address));
    let call = FailedCall {
        name: name.into(),
        error,
        thread: call::thread_number(),
        target: target(symbol),
        behind,
        offset,
        size,
    };
    log::write(&Event::Failed { call });
}

/// A call that takes an address. It is recorded only if that may be a variable's or a placeholder's.
pub fn of_copy(name: &str, error: u32, address: u64, size: u64) {
    let variable = name_at(address);
    if variable.is_some() || is_variable(address) {
        let call = FailedCall {
            name: name.into(),
            error,
            thread: call::thread_number(),
            target: Target {
                address,
                variable,
                text: None,
            },
            behind: None,
            offset: 0,
            size,
        };
        log::write(&Event::Failed { call });
    }
}

fn is_variable(address: u64) -> bool {
    modules::variable_at(address).is_some() || placeholders::holds(address)
}

fn target(address: u64) -> Target {
    Target {
        address,
        variable: name_at(address),
        text: host::read_name(address),
    }
}

fn name_at(address: u64) -> Option<String> {
    let file = ObjectFile::holding(address)?;
    let mut names = log::lock(&NAMES);
    if names.len() == MOST_NAMES {
        names.clear();
    }
    let read = || file.variable_at(address).map(|it| it.name);
    names.entry(address).or_insert_with(read).clone()
}
