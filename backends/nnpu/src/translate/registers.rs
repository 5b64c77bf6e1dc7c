//! Linear-scan register allocation. Variables that get no register live in the core's scalar memory.

use dnnc_ir::Verdict;
use dnnc_nnpu_device::{Instruction, REGISTERS, Register, SCALAR_MEMORY_BYTES};

use super::code::{Code, Pending, Variable, target};

/// The registers through which spilled variables pass.
const SCRATCH: [Register; 2] = [Register(REGISTERS as u8 - 2), Register(REGISTERS as u8 - 1)];
const WORD_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Home {
    Register(Register),
    /// An address in scalar memory.
    Memory(i32),
}

/// The position of each variable's first write, and the last at which it is needed.
fn lifetimes(code: &Code) -> Vec<(usize, usize)> {
    let mut lifetimes = vec![(usize::MAX, 0); code.variables + 1];
    for (position, Pending { instruction, writes, reads }) in code.instructions.iter().enumerate() {
        for Variable(variable) in reads.iter().chain([writes]) {
            lifetimes[*variable] = (lifetimes[*variable].0.min(position), position);
        }
        // What a loop takes from outside is needed until its last turn.
        if let Some(&mut start) = target(&mut instruction.clone()) {
            let crosses =
                |(first, last): &&mut (usize, usize)| *first < start as usize && *last >= start as usize;
            lifetimes.iter_mut().filter(crosses).for_each(|(_, last)| *last = position);
        }
    }
    lifetimes
}

/// Variables are numbered in the order of their first writes. Where registers run out, the one that lives longest goes.
fn homes(lifetimes: &[(usize, usize)]) -> Verdict<Vec<Home>> {
    let mut homes = vec![Home::Register(Register::ZERO); lifetimes.len()];
    let mut holders: Vec<Option<usize>> = vec![None; usize::from(SCRATCH[0].0) - 1];
    // When each word of scalar memory is last needed.
    let mut words: Vec<usize> = Vec::new();
    for (variable, &(first, last)) in lifetimes.iter().enumerate().skip(1) {
        let end = |at: &usize| holders[*at].map_or(0, |holder| lifetimes[holder].1);
        let free = (0..holders.len()).find(|at| end(at) <= first);
        let taken = free.or_else(|| (0..holders.len()).max_by_key(end).filter(|at| end(at) > last));
        let mut spilled = Some(variable);
        if let Some(at) = taken {
            spilled = holders[at].replace(variable).filter(|_| free.is_none());
            homes[variable] = Home::Register(Register(at as u8 + 1));
        }
        if let Some(spilled) = spilled {
            let (first, last) = lifetimes[spilled];
            let word = words.iter().position(|&end| end < first).unwrap_or(words.len());
            words.resize(words.len().max(word + 1), 0);
            (words[word], homes[spilled]) = (last, Home::Memory((word * WORD_BYTES) as i32));
        }
    }
    match words.len() * WORD_BYTES <= SCALAR_MEMORY_BYTES {
        true => Ok(homes),
        false => Err(format!(
            "keeps more values than the core's {SCALAR_MEMORY_BYTES} bytes of scalar memory hold"
        )),
    }
}

fn with_registers(instruction: Instruction, rd: Register, [rs, rt]: [Register; 2]) -> Instruction {
    match instruction {
        Instruction::Register { op, .. } => Instruction::Register { op, rd, rs, rt },
        Instruction::Immediate { op, imm, .. } => Instruction::Immediate { op, rd, rs, imm },
        Instruction::BranchIfZero { target, .. } => Instruction::BranchIfZero { rs, target },
        Instruction::BranchUnlessZero { target, .. } => Instruction::BranchUnlessZero { rs, target },
        Instruction::SetPipelineReg { pipeline, register, .. } => {
            Instruction::SetPipelineReg { pipeline, register, rs }
        }
        Instruction::Launch { pipeline, kernel, .. } => {
            Instruction::Launch { pipeline, kernel, outer: rs, inner: rt }
        }
        plain => plain,
    }
}

/// Appends code to a program. No variable outlives it.
pub(super) fn allocate(code: Code, program: &mut Vec<Instruction>) -> Verdict {
    let homes = homes(&lifetimes(&code))?;
    let (start, mut positions) = (program.len(), Vec::new());
    for Pending { instruction, writes, reads } in code.instructions {
        positions.push(program.len() as u32);
        let reads = [0, 1].map(|at| match homes[reads[at].0] {
            Home::Register(register) => register,
            Home::Memory(offset) => {
                program.push(Instruction::Load { rd: SCRATCH[at], offset, rs: Register::ZERO });
                SCRATCH[at]
            }
        });
        match homes[writes.0] {
            Home::Register(register) => program.push(with_registers(instruction, register, reads)),
            Home::Memory(offset) => program.extend([
                with_registers(instruction, SCRATCH[0], reads),
                Instruction::Store { rt: SCRATCH[0], offset, rs: Register::ZERO },
            ]),
        }
    }
    positions.push(program.len() as u32);
    program[start..].iter_mut().filter_map(target).for_each(|target| *target = positions[*target as usize]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use dnnc_ir::AffineExpr;
    use dnnc_nnpu_device::{ImmediateOp, Pipeline};

    use super::*;
    use crate::translate::code::Step;

    /// The values that a program of additions, remainders and loops gives to pipeline registers.
    fn trace(program: &[Instruction]) -> Vec<i32> {
        let (mut registers, mut memory, mut trace, mut next) =
            ([0; REGISTERS], HashMap::new(), Vec::new(), 0);
        while let Some(&instruction) = program.get(next) {
            next += 1;
            let read = |register: Register| registers[usize::from(register.0)];
            match instruction {
                Instruction::Immediate { op, rd, rs, imm } => {
                    registers[usize::from(rd.0)] = match op {
                        ImmediateOp::Add => read(rs) + imm,
                        ImmediateOp::Mod => read(rs) % imm,
                        ImmediateOp::Less => (read(rs) < imm).into(),
                        _ => unreachable!("{instruction}"),
                    }
                }
                Instruction::Load { rd, offset, .. } => registers[usize::from(rd.0)] = memory[&offset],
                Instruction::Store { rt, offset, .. } => drop(memory.insert(offset, read(rt))),
                Instruction::BranchUnlessZero { rs, target } if read(rs) != 0 => next = target as usize,
                Instruction::BranchUnlessZero { .. } => {}
                Instruction::SetPipelineReg { rs, .. } => trace.push(read(rs)),
                _ => unreachable!("{instruction}"),
            }
        }
        trace
    }

    #[test]
    fn values_beyond_the_registers_survive_a_loop_in_memory() {
        let mut code = Code::default();
        let outer: Vec<Variable> = (100..140).map(|value| code.constant(value)).collect();
        let repeat = code.begin_loop(3);
        let step = Step { counter: repeat.counter, steps: 3 };
        let remainder = |shift: i64| (AffineExpr::dim(0) - shift).modulo(37);
        let inner: Vec<Variable> =
            (0..40).map(|shift| code.wrapping(&remainder(shift), step).unwrap()).collect();
        outer.iter().chain(&inner).for_each(|&value| code.set_register(Pipeline::DMA, 1, value));
        code.end_loop(repeat);

        let mut program = Vec::new();
        allocate(code, &mut program).unwrap();
        assert!(program.iter().any(|instruction| matches!(instruction, Instruction::Store { .. })));
        let turn = |step: i32| (100..140).chain((0..40).map(move |shift: i32| (step - shift).rem_euclid(37)));
        assert_eq!(trace(&program), Vec::from_iter((0..3).flat_map(turn)));
    }
}
