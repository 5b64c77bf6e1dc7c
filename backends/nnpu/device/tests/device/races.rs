//! The race and never-written checks, against a search of the graph of tokens.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use dnnc_nnpu_device::Hardware;

use crate::run_text;

/// Something that a pipeline does, with a bit for each earlier event that is ordered before it.
struct Event {
    after: u128,
    reads: Range<usize>,
    writes: Range<usize>,
}

/// A random program on the first bytes of scratchpad 0. No pop in it comes before its push, so its order is one
/// in which it can run.
#[derive(Default)]
struct Program {
    kernels: Vec<String>,
    code: String,
    events: Vec<Event>,
    last: HashMap<u8, usize>,
    tokens: HashMap<(u8, u8), VecDeque<usize>>,
}

impl Program {
    fn event(&mut self, pipeline: u8, token: Option<usize>, reads: Range<usize>, writes: Range<usize>) {
        let earlier = self.last.insert(pipeline, self.events.len()).into_iter().chain(token);
        let after = earlier.fold(0, |after, event| after | self.events[event].after | 1 << event);
        self.events.push(Event { after, reads, writes });
    }

    fn launch(&mut self, pipeline: u8, uop: String, reads: Range<usize>, writes: Range<usize>) {
        self.code += &format!("LaunchMicroKernel {pipeline}, {}, r1, r1\n", self.kernels.len());
        self.kernels.push(format!("#{}: {uop}\n", self.kernels.len()));
        self.event(pipeline, None, reads, writes);
    }

    fn push(&mut self, from: u8, to: u8) {
        self.code += &format!("DependPush {from}, {to}\n");
        self.tokens.entry((from, to)).or_default().push_back(self.events.len());
        self.event(from, None, 0..0, 0..0);
    }

    fn pop(&mut self, from: u8, to: u8) {
        if let Some(token) = self.tokens.entry((from, to)).or_default().pop_front() {
            self.code += &format!("DependPop {from}, {to}\n");
            self.event(to, Some(token), 0..0, 0..0);
        }
    }

    fn is_sound(&self) -> bool {
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        self.events.iter().enumerate().all(|(index, event)| {
            let earlier = &self.events[..index];
            let conflicts = |other: &Event| {
                meet(&other.writes, &event.reads)
                    || meet(&other.writes, &event.writes)
                    || meet(&other.reads, &event.writes)
            };
            event.reads.clone().all(|byte| earlier.iter().any(|other| other.writes.contains(&byte)))
                && (0..).zip(earlier).all(|(bit, other)| !conflicts(other) || event.after >> bit & 1 == 1)
        })
    }

    fn text(&self) -> String {
        format!("{}AddIU r1, r0, 1\n{}ret", self.kernels.concat(), self.code)
    }

    /// Adds a few steps, of which the last is a uop.
    fn grow(&mut self, random: &mut fastrand::Rng) {
        let pipeline = random.u8(2..5);
        for _ in 0..random.usize(..3) {
            let (from, to) = (random.u8(2..5), random.u8(2..5));
            self.push(from, to);
            self.pop(random.u8(2..5), pipeline);
        }
        let grain = [1, 4, 8][random.usize(..3)];
        let bytes = grain * random.usize(1..=16 / grain);
        let [from, to] = [(); 2].map(|()| grain * random.usize(..48 / grain));
        let (src, dst, reads, writes) =
            (format!("{{0:0:{from}:0}}"), format!("{{0:0:{to}:0}}"), from..from + bytes, to..to + bytes);
        match pipeline {
            2 => self.launch(
                2,
                format!("MReduceSumRow {{0:0:0:0}}, {src}, 0, 1, {bytes}, 0, 1, 0"),
                reads,
                0..0,
            ),
            3 => self.launch(3, format!("VAddI {dst}, {src}, 1, {bytes}, 0"), reads, writes),
            _ => self.launch(4, format!("Memset {dst}, 1, {bytes}, 0, 1, 0"), 0..0, writes),
        }
    }
}

#[test]
fn a_program_faults_exactly_if_it_is_unsound() {
    let hardware = crate::design(Hardware::I8, &[("scratchpad.0.bytes", "1KiB")]);
    let mut verdicts = HashMap::<&str, u32>::new();
    for seed in 0..60 {
        // Each program is a sound one with one more uop, so that long ones are reached.
        let (mut random, mut kept) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..60 {
            kept.push(random.u64(..));
            let mut program = Program::default();
            kept.iter().for_each(|&seed| program.grow(&mut fastrand::Rng::with_seed(seed)));
            let fault = run_text(&hardware, &program.text()).err();
            assert_eq!(fault.is_none(), program.is_sound(), "{fault:?}\n{}", program.text());
            let kinds = ["never written", "race: it reads", "race: it writes"];
            let kind = fault.map(|fault| kinds.into_iter().find(|kind| fault.contains(kind)).expect(&fault));
            *verdicts.entry(kind.unwrap_or("sound")).or_default() += 1;
            if kind.is_some() || kept.len() == 25 {
                kept.pop();
            }
        }
    }
    assert!(verdicts.len() == 4 && verdicts.values().all(|&count| count > 100), "{verdicts:?}");
}
