//! Launches, and the values that each gives its kernel.

use super::call::{Call, unseen};
use super::{mode, modules, placeholders, sources};
use crate::event::{Arguments, Blind, Given, Wait, Work};
use crate::host;
use crate::raw::Words;

pub fn handler(name: &str) -> Option<fn(&Call)> {
    Some(match name {
        "cuLaunchKernel" => |it| plain(it, it.arguments.follow(7)),
        "cuLaunchCooperativeKernel" => |it| plain(it, Words::NULL),
        "cuLaunchKernelEx" => |it| {
            let [config, pointers, extra] = [0, 2, 3].map(|place| it.arguments.follow(place));
            let work = work(it.word(1), config, pointers, extra);
            record_events(it, config);
            it.enqueue(config.word(4), work, Wait::No);
        },
        "cuLaunch" | "cuLaunchGrid" => |it| it.enqueue(0, modules::launch_of(it.word(0)), Wait::No),
        "cuLaunchGridAsync" => {
            |it| it.enqueue(it.word(2), modules::launch_of(it.word(0)), Wait::No)
        }
        "cuLaunchCooperativeKernelMultiDevice" => |_| unseen(Blind::Batch),
        _ => return None,
    })
}

fn plain(call: &Call, extra: Words) {
    let (shape, pointers) = (call.arguments.skip(1), call.arguments.follow(6));
    let work = work(call.word(0), shape, pointers, extra);
    call.enqueue(call.word(5), work, Wait::No);
}

/// An event that is a launch's attribute fires while the kernel runs, and so follows only the stream's earlier work.
fn record_events(call: &Call, config: Words) {
    const WORDS_EACH: usize = 9;
    const PROGRAMMATIC_EVENT: u32 = 7;
    const LAUNCH_COMPLETION_EVENT: u32 = 12;
    for index in 0..config.int(6) as usize {
        let attribute = config.follow(5).skip(WORDS_EACH * index);
        if let PROGRAMMATIC_EVENT | LAUNCH_COMPLETION_EVENT = attribute.int(0) {
            let event = attribute.word(1);
            call.enqueue(config.word(4), Work::Record { event }, Wait::No);
        }
    }
}

/// `shape` is the grid's extents and then the block's. The parameters are either behind an array
/// of `pointers`, or packed in a buffer that `extra` names.
pub fn work(function: u64, shape: Words, pointers: Words, extra: Words) -> Work {
    modules::launch_of(function);
    let (layout, packed) = (modules::parameters_of(function), packed(extra));
    let parameters = layout.iter().enumerate().map_while(|(index, it)| {
        let start = match packed {
            _ if !pointers.is_null() => pointers.follow(index),
            Some((buffer, size)) if it.end <= size => buffer.skip_bytes(it.start),
            _ => return None,
        };
        Some((start, it.len()))
    });
    let block = [3, 4, 5].map(|axis| shape.half(axis));
    if !mode::is_tuning() {
        placeholders::notice_launch(function);
        return Work::Run {
            function,
            block,
            given: given(parameters),
        };
    }
    let arguments = Arguments {
        grid: [0, 1, 2].map(|axis| shape.half(axis)),
        block,
        parameters: parameters.map(|(it, size)| it.bytes(0..size)).collect(),
    };
    Work::LaunchWith {
        function,
        arguments,
    }
}

/// The addresses of variables among some parameters, each of which is a start and a size.
fn given(parameters: impl Iterator<Item = (Words, usize)>) -> Vec<Given> {
    let words = parameters.zip(0..).flat_map(|((start, size), parameter)| {
        (0..size / 8).map(move |index| Given {
            parameter,
            offset: 8 * index as u32,
            address: start.word(index),
        })
    });
    let mut given = Vec::from_iter(words.filter(|it| host::may_be_address(it.address)));
    sources::expose(given.iter().map(|it| it.address..u64::MAX));
    given
        .retain(|it| modules::variable_at(it.address).is_some() || placeholders::holds(it.address));
    given
}

/// The buffer and its size, from a list of keys and values that ends in a zero.
fn packed(mut extra: Words) -> Option<(Words, usize)> {
    const BUFFER_POINTER: u64 = 1;
    const BUFFER_SIZE: u64 = 2;
    let (mut buffer, mut size) = (None, None);
    while !extra.is_null() {
        match extra.word(0) {
            BUFFER_POINTER => buffer = Some(extra.follow(1)),
            BUFFER_SIZE => size = Some(extra.output(1) as usize),
            _ => break,
        }
        extra = extra.skip(2);
    }
    buffer.zip(size)
}
