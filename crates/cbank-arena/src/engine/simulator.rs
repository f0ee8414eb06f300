//! A GPU that runs its streams in whatever order a test picks, and panics at whatever a real one leaves undefined.
//!
//! Vector clocks tell whether the events order two operations, so a race is caught even if it ends well.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::rc::Rc;

use cudarc::driver::{DriverError, sys};

use super::Device;
use crate::error::Result;

/// For each stream, how many of its operations come before.
type Clock = Vec<usize>;
pub type Buffer = Rc<RefCell<Vec<u8>>>;
/// The offset of each table that a launch reads, and what it must find there.
pub type Reads = Vec<(usize, Vec<u8>)>;

enum Operation {
    Copy {
        offset: usize,
        from: Buffer,
        bytes: Range<usize>,
    },
    Launch(Reads),
}

struct Queue {
    clock: Clock,
    /// Each with the clock that has to be reached before it runs.
    waiting: VecDeque<(Clock, Operation)>,
}

pub struct Event {
    clock: RefCell<Clock>,
    _counted: Rc<()>,
}

#[derive(Default)]
pub struct Simulator {
    bank: RefCell<Vec<u8>>,
    queues: RefCell<Vec<Queue>>,
    finished: RefCell<Clock>,
    /// What the host has learnt to be finished.
    seen_done: RefCell<Clock>,
    /// For each stream, its count of operations as of its latest upload, and as of its latest of any kind.
    uploads: RefCell<Clock>,
    enqueued: RefCell<Clock>,
    events: Rc<()>,
    pub buffers_made: Cell<usize>,
    pub bytes_copied: Cell<usize>,
    /// The copy after this many more is refused.
    pub copies_until_failure: Cell<Option<usize>>,
}

fn covers(later: &Clock, earlier: &Clock) -> bool {
    later.iter().zip(earlier).all(|(a, b)| a >= b)
}

fn initialized(bytes: &[MaybeUninit<u8>]) -> Vec<u8> {
    // SAFETY: the tests' tables are of integers, which have no padding.
    bytes
        .iter()
        .map(|byte| unsafe { byte.assume_init() })
        .collect()
}

impl Simulator {
    pub fn new(capacity: usize, streams: usize) -> Self {
        let zeros = || RefCell::new(vec![0; streams]);
        let queue = |_| Queue {
            clock: vec![0; streams],
            waiting: VecDeque::new(),
        };
        Self {
            bank: RefCell::new(vec![0xAB; capacity]),
            queues: RefCell::new((0..streams).map(queue).collect()),
            finished: zeros(),
            seen_done: zeros(),
            uploads: zeros(),
            enqueued: zeros(),
            ..Self::default()
        }
    }

    pub fn launch(&self, stream: usize, reads: Reads) {
        self.enqueue(stream, Operation::Launch(reads));
    }

    /// Runs the stream's next operation, if it has one that is free to go.
    pub fn step(&self, stream: usize) -> bool {
        let (waiting, mut finished) = (
            &mut self.queues.borrow_mut()[stream].waiting,
            self.finished.borrow_mut(),
        );
        if !waiting
            .front()
            .is_some_and(|(clock, _)| covers(&finished, clock))
        {
            return false;
        }
        let mut bank = self.bank.borrow_mut();
        match waiting.pop_front().unwrap().1 {
            Operation::Copy {
                offset,
                from,
                bytes,
            } => {
                bank[offset..][..bytes.len()].copy_from_slice(&from.borrow()[bytes]);
            }
            Operation::Launch(reads) => {
                for (offset, expected) in reads {
                    assert_eq!(
                        bank[offset..][..expected.len()],
                        expected,
                        "a launch read other values"
                    );
                }
            }
        }
        finished[stream] += 1;
        true
    }

    pub fn finish(&self) {
        let streams = self.finished.borrow().len();
        while (0..streams).any(|stream| self.step(stream)) {}
        assert_eq!(
            self.finished, self.enqueued,
            "the streams wait for one another"
        );
    }

    pub fn live_events(&self) -> usize {
        Rc::strong_count(&self.events) - 1
    }

    /// Whether all that was enqueued is done once these events are.
    pub fn is_all_behind<'a>(&self, events: impl Iterator<Item = &'a Event>) -> bool {
        let mut clock = self.finished.borrow().clone();
        events.for_each(|event| merge(&mut clock, event));
        covers(&clock, &self.enqueued.borrow())
    }

    fn enqueue(&self, stream: usize, operation: Operation) {
        let queue = &mut self.queues.borrow_mut()[stream];
        // Finished work counts as ordered only once the arena has learned that from an event.
        if let Operation::Copy { .. } = operation {
            let is_before = |(other, &count): (usize, &usize)| {
                count <= queue.clock[other].max(self.seen(other))
            };
            assert!(
                self.enqueued.borrow().iter().enumerate().all(is_before),
                "an upload is not behind everything"
            );
            self.uploads.borrow_mut()[stream] = queue.clock[stream] + 1;
        } else {
            assert!(
                covers(&queue.clock, &self.uploads.borrow()),
                "a launch is not behind an upload"
            );
        }
        queue.waiting.push_back((queue.clock.clone(), operation));
        queue.clock[stream] += 1;
        self.enqueued.borrow_mut()[stream] += 1;
    }

    fn seen(&self, stream: usize) -> usize {
        self.seen_done.borrow()[stream]
    }

    fn enqueue_copy(
        &self,
        stream: usize,
        offset: usize,
        from: Buffer,
        bytes: Range<usize>,
    ) -> Result<()> {
        let left = self.copies_until_failure.get();
        self.copies_until_failure
            .set(left.and_then(|left| left.checked_sub(1)));
        if left == Some(0) {
            return Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY).into());
        }
        self.bytes_copied.update(|total| total + bytes.len());
        self.enqueue(
            stream,
            Operation::Copy {
                offset,
                from,
                bytes,
            },
        );
        Ok(())
    }

    /// The operations of `other` that the next one of `stream` waits for.
    pub fn awaited(&self, stream: usize, other: usize) -> usize {
        self.queues.borrow()[stream].clock[other]
    }
}

fn merge(clock: &mut Clock, event: &Event) {
    for (own, &other) in clock.iter_mut().zip(event.clock.borrow().iter()) {
        *own = other.max(*own);
    }
}

impl Device for Simulator {
    type Stream = usize;
    type Event = Event;
    type Buffer = Buffer;
    const BUFFER_BYTES: usize = 600;
    const SMALL_UPLOAD_BYTES: usize = 32;

    fn new_event(&self) -> Result<Event> {
        Ok(Event {
            clock: RefCell::default(),
            _counted: self.events.clone(),
        })
    }

    fn record(&self, event: &Event, stream: usize) -> Result<()> {
        event
            .clock
            .replace(self.queues.borrow()[stream].clock.clone());
        Ok(())
    }

    fn wait(&self, stream: usize, event: &Event) -> Result<()> {
        merge(&mut self.queues.borrow_mut()[stream].clock, event);
        Ok(())
    }

    fn is_done(&self, event: &Event) -> bool {
        let is_done = covers(&self.finished.borrow(), &event.clock.borrow());
        if is_done {
            merge(&mut self.seen_done.borrow_mut(), event);
        }
        is_done
    }

    fn new_buffer(&self) -> Result<Buffer> {
        self.buffers_made.update(|count| count + 1);
        Ok(Rc::new(RefCell::new(vec![0; Self::BUFFER_BYTES])))
    }

    fn copy(&self, stream: usize, offset: usize, bytes: &[MaybeUninit<u8>]) -> Result<()> {
        self.enqueue_copy(
            stream,
            offset,
            Rc::new(RefCell::new(initialized(bytes))),
            0..bytes.len(),
        )
    }

    fn copy_through(
        &self,
        stream: usize,
        offset: usize,
        bytes: &[MaybeUninit<u8>],
        buffer: &mut Buffer,
        start: usize,
    ) -> Result<()> {
        let range = start..start + bytes.len();
        buffer.borrow_mut()[range.clone()].copy_from_slice(&initialized(bytes));
        self.enqueue_copy(stream, offset, buffer.clone(), range)
    }
}
