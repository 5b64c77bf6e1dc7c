//! One thread's share of a phase: a range of tasks that its owner and thieves consume from opposite ends.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A claim takes this fraction of what is left, so that many tiny tasks cost few atomic operations while
/// the last ones still go singly.
const CLAIM_DIVISOR: u32 = 8;

/// The start and end of a range, in one word. The word is the whole state, so a claim is valid even if the
/// range was emptied and refilled with the same bounds while the claimant was looking at it.
#[derive(Default)]
pub(super) struct TaskRange(AtomicU64);

fn pack(range: Range<u32>) -> u64 {
    u64::from(range.start) << 32 | u64::from(range.end)
}

fn unpack(word: u64) -> Range<u32> {
    (word >> 32) as u32..word as u32
}

impl TaskRange {
    /// Refills an empty range. Whoever claims from it sees all that this thread wrote before.
    pub(super) fn fill(&self, tasks: Range<u32>) {
        self.0.store(pack(tasks), Release);
    }

    pub(super) fn is_empty(&self) -> bool {
        unpack(self.0.load(Relaxed)).is_empty()
    }

    pub(super) fn claim_front(&self) -> Option<Range<u32>> {
        self.claim(|Range { start, end }, count| (start..start + count, start + count..end))
    }

    pub(super) fn claim_back(&self) -> Option<Range<u32>> {
        self.claim(|Range { start, end }, count| (end - count..end, start..end - count))
    }

    /// `split` divides a range into a given number of claimed tasks and the rest.
    fn claim(&self, split: impl Fn(Range<u32>, u32) -> (Range<u32>, Range<u32>)) -> Option<Range<u32>> {
        let mut word = self.0.load(Relaxed);
        loop {
            let range = unpack(word);
            if range.is_empty() {
                return None;
            }
            let count = (range.end - range.start).div_ceil(CLAIM_DIVISOR);
            let (claimed, rest) = split(range, count);
            match self.0.compare_exchange_weak(word, pack(rest), Acquire, Relaxed) {
                Ok(_) => return Some(claimed),
                Err(current) => word = current,
            }
        }
    }
}
