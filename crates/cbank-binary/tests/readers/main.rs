//! The readers, on files that the pinned compiler makes of our own programs.

mod bank_layout;
mod cubin;
mod damage;
mod files;
mod folder;
mod layout;
mod listing;
