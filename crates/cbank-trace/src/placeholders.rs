//! The host's static variables that may stand for a device variable of the same name.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

/// What is known of the host variable that stands for a symbol in host code.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Placeholder {
    /// Whether it lies in read-only memory, and so was declared `const`. Only the runtime's calls tell.
    pub is_const: Option<bool>,
    /// The hash of its bytes, if the host was seen to have written it.
    pub digest: Option<u64>,
}

pub(crate) struct HostVariable {
    pub module: u64,
    /// Demangled.
    pub name: Rc<str>,
    pub size: u64,
    pub state: Placeholder,
}

#[derive(Default)]
pub(crate) struct Placeholders {
    by_address: BTreeMap<u64, HostVariable>,
    /// By module and name.
    addresses: FxHashMap<(u64, Rc<str>), u64>,
}

impl Placeholders {
    /// The first name for an address stays, since a call shows a placeholder before any launch does.
    pub fn add(&mut self, address: u64, module: u64, name: Rc<str>, size: u64) {
        self.addresses
            .entry((module, name.clone()))
            .or_insert(address);
        self.by_address.entry(address).or_insert(HostVariable {
            module,
            name,
            size,
            state: Placeholder::default(),
        });
    }

    pub fn change(
        &mut self,
        address: u64,
        change: impl FnOnce(&mut Placeholder),
    ) -> Option<&HostVariable> {
        let variable = self.by_address.get_mut(&address)?;
        change(&mut variable.state);
        Some(variable)
    }

    pub fn holding(&self, address: u64) -> Option<&HostVariable> {
        let (start, variable) = self.by_address.range(..=address).next_back()?;
        (address - start < variable.size).then_some(variable)
    }

    pub fn of(&self, module: u64, name: &Rc<str>, size: u64) -> Placeholder {
        let address = self.addresses.get(&(module, name.clone()));
        let variable = address.and_then(|it| self.by_address.get(it));
        (variable.filter(|it| it.size == size)).map_or_else(Placeholder::default, |it| it.state)
    }

    pub fn remove_module(&mut self, module: u64) {
        self.by_address.retain(|_, it| it.module != module);
        self.addresses.retain(|key, _| key.0 != module);
    }
}
