//! Who last wrote and read each byte of a memory, which finds races and reads of what was never written.
//!
//! Each pipeline counts *epochs*, which its pushes end, and keeps a vector clock: the last epoch of every
//! pipeline that tokens have put before it. An earlier access is ordered before a later one if its epoch is
//! within the later one's clock. The state is kept by word, and by byte for the words that are used in part.

use std::ops::Range;

use crate::{MAX_INSTRUCTIONS, Pipeline};

pub(super) type Clock = [u64; Pipeline::COUNT];

/// An access: its epoch, above its pipeline, above its instruction. Zero is no access.
#[derive(Clone, Copy)]
pub(super) struct Stamp(u64);

const POSITION_BITS: u32 = MAX_INSTRUCTIONS.ilog2();
const PIPELINE_BITS: u32 = 4;

/// In place of a word's stamp, this bit says that the rest is the first of the slots of its bytes.
const SPLIT: u64 = 1 << 63;

impl Stamp {
    pub fn pipeline(self) -> Pipeline {
        Pipeline((self.0 >> POSITION_BITS) as u8 % (1 << PIPELINE_BITS))
    }

    pub fn position(self) -> usize {
        self.0 as usize % MAX_INSTRUCTIONS
    }
}

/// A pipeline while it runs one instruction's work.
pub(super) struct Accessor {
    pub pipeline: Pipeline,
    clock: Clock,
    stamp: u64,
}

impl Accessor {
    pub fn new(pipeline: Pipeline, clock: Clock, position: usize) -> Self {
        let epoch = clock[pipeline.index()] << PIPELINE_BITS | u64::from(pipeline.0);
        Self { pipeline, clock, stamp: epoch << POSITION_BITS | position as u64 }
    }

    /// Whether a stamp is of this very epoch. Whatever conflicted with that access since has faulted already.
    fn made(&self, stamp: u64) -> bool {
        (stamp ^ self.stamp) >> POSITION_BITS == 0
    }

    fn follows(&self, stamp: u64) -> bool {
        stamp >> (POSITION_BITS + PIPELINE_BITS) <= self.clock[Stamp(stamp).pipeline().index()]
    }

    fn may_read(&self, written: u64, byte: usize) -> Result<(), Conflict> {
        if written == 0 { Err((byte, Hazard::NeverWritten)) } else { self.may_overwrite(written, byte) }
    }

    fn may_overwrite(&self, written: u64, byte: usize) -> Result<(), Conflict> {
        if self.follows(written) { Ok(()) } else { Err((byte, Hazard::Written(Stamp(written)))) }
    }
}

pub(super) enum Hazard {
    NeverWritten,
    Written(Stamp),
    Read(Stamp),
}

/// The first byte at which an access is wrong, and why.
pub(super) type Conflict = (usize, Hazard);

pub(super) struct Shadow {
    /// The logarithm of a word's size.
    shift: u32,
    /// The last write of each slot. The words' slots come first, and then those of the bytes of split words.
    writes: Vec<u64>,
    /// The last read of each slot, by each pipeline that has read any. A word's covers all of its bytes.
    reads: Vec<(Pipeline, Vec<u64>)>,
    /// The slots of words that are whole again.
    spare: Vec<usize>,
}

impl Shadow {
    pub fn new(bytes: usize, word_bytes: usize) -> Self {
        let writes = vec![0; bytes.div_ceil(word_bytes)];
        Self { shift: word_bytes.ilog2(), writes, reads: Vec::new(), spare: Vec::new() }
    }

    #[inline]
    pub fn read(&mut self, bytes: Range<usize>, by: &Accessor) -> Result<(), Conflict> {
        let reader =
            self.reads.iter().position(|(pipeline, _)| *pipeline == by.pipeline).unwrap_or_else(|| {
                self.reads.push((by.pipeline, vec![0; self.writes.len()]));
                self.reads.len() - 1
            });
        for word in self.words(&bytes) {
            if by.made(self.reads[reader].1[word]) {
                continue;
            }
            let (part, written) = (self.part(word, &bytes), self.writes[word]);
            let is_whole = part.len() == 1 << self.shift;
            if written & SPLIT == 0 {
                by.may_read(written, part.start)?;
            } else {
                let first = self.split(word);
                part.clone().try_for_each(|byte| by.may_read(self.writes[self.slot(first, byte)], byte))?;
            }
            if is_whole {
                self.reads[reader].1[word] = by.stamp;
            } else {
                let slots = self.slots(word, &part);
                self.reads[reader].1[slots].fill(by.stamp);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn write(&mut self, bytes: Range<usize>, by: &Accessor) -> Result<(), Conflict> {
        for word in self.words(&bytes) {
            let written = self.writes[word];
            if by.made(written) {
                continue;
            }
            let part = self.part(word, &bytes);
            self.follow_reads(word, part.start, by)?;
            if written & SPLIT == 0 && part.len() == 1 << self.shift {
                by.may_overwrite(written, part.start)?;
                self.writes[word] = by.stamp;
            } else {
                self.write_bytes(word, part, by)?;
            }
        }
        Ok(())
    }

    /// The first of so many bytes that nothing has written.
    pub fn first_unwritten(&self, bytes: usize) -> Option<usize> {
        (0..bytes).find(|&byte| match self.writes[byte >> self.shift] {
            split @ SPLIT.. => self.writes[self.slot((split - SPLIT) as usize, byte)] == 0,
            whole => whole == 0,
        })
    }

    fn write_bytes(&mut self, word: usize, part: Range<usize>, by: &Accessor) -> Result<(), Conflict> {
        for (slot, byte) in self.slots(word, &part).zip(part) {
            by.may_overwrite(self.writes[slot], byte)?;
            self.follow_reads(slot, byte, by)?;
            self.writes[slot] = by.stamp;
        }
        // What follows the writes of this epoch also follows the reads that were checked against them.
        let first = self.split(word);
        if self.writes[first..][..1 << self.shift].iter().rev().all(|&written| by.made(written)) {
            self.writes[word] = by.stamp;
            self.spare.push(first);
        }
        Ok(())
    }

    fn follow_reads(&self, slot: usize, byte: usize, by: &Accessor) -> Result<(), Conflict> {
        let unordered = self.reads.iter().map(|(_, reads)| reads[slot]).find(|&read| !by.follows(read));
        unordered.map_or(Ok(()), |read| Err((byte, Hazard::Read(Stamp(read)))))
    }

    fn words(&self, bytes: &Range<usize>) -> Range<usize> {
        bytes.start >> self.shift..((bytes.end - 1) >> self.shift) + 1
    }

    /// Those of some bytes that lie in a word.
    fn part(&self, word: usize, bytes: &Range<usize>) -> Range<usize> {
        bytes.start.max(word << self.shift)..bytes.end.min((word + 1) << self.shift)
    }

    fn slot(&self, first: usize, byte: usize) -> usize {
        first + (byte & ((1 << self.shift) - 1))
    }

    /// The slots of a part of a word, which is split for that.
    fn slots(&mut self, word: usize, part: &Range<usize>) -> Range<usize> {
        let first = self.split(word);
        let start = self.slot(first, part.start);
        start..start + part.len()
    }

    /// Gives a word a slot for each byte unless it has them, and returns the first.
    fn split(&mut self, word: usize) -> usize {
        let (written, bytes) = (self.writes[word], 1 << self.shift);
        if written & SPLIT != 0 {
            return (written - SPLIT) as usize;
        }
        let first = self.spare.pop().unwrap_or(self.writes.len());
        let tables = self.reads.iter_mut().map(|(_, reads)| (reads, 0)).chain([(&mut self.writes, written)]);
        for (table, stamp) in tables {
            table.resize(table.len().max(first + bytes), 0);
            table[first..][..bytes].fill(stamp);
        }
        self.writes[word] = SPLIT | first as u64;
        first
    }
}
