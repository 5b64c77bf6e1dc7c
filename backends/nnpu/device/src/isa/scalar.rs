//! The scalar core's instructions.

use super::{Mode, Pipeline, Register};

mnemonics! {
    /// An operation on two registers. Division, `Max`, `Min` and `SLT` are signed, and division truncates.
    RegisterOp {
        Add = "AddU",
        Sub = "SubU",
        Mul = "MulU",
        Div = "Div",
        Mod = "Mod",
        And = "And",
        Or = "Or",
        Xor = "XOR",
        Max = "Max",
        Min = "Min",
        Less = "SLT",
        LessUnsigned = "SLTU",
        Equal = "SEQ",
    }
}

mnemonics! {
    /// An operation on a register and a 32-bit constant.
    ImmediateOp {
        Add = "AddIU",
        Mul = "MulIU",
        Div = "DivI",
        Mod = "ModI",
        And = "AndI",
        Or = "OrI",
        Xor = "XORI",
        Less = "SLTI",
        LessUnsigned = "SLTIU",
        Equal = "SEQI",
        ShiftLeft = "SHLI",
        /// shifts zeros in.
        ShiftRight = "SRLI",
    }
}

/// A scalar instruction. A `target` is the position of an instruction in its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Instruction {
    /// `rd = rs op rt`.
    Register { op: RegisterOp, rd: Register, rs: Register, rt: Register },
    /// `rd = rs op imm`.
    Immediate { op: ImmediateOp, rd: Register, rs: Register, imm: i32 },
    /// Reads four bytes of scalar memory at `rs + offset`.
    Load { rd: Register, offset: i32, rs: Register },
    /// Writes four bytes of scalar memory at `rs + offset`.
    Store { rt: Register, offset: i32, rs: Register },
    /// Reads the element at scratchpad address `rs`: an integer with its sign extended, or a float's bits.
    MoveFromBuf { rd: Register, rs: Register, mode: Mode },
    /// `Jump`.
    Jump { target: u32 },
    /// `BEZ`.
    BranchIfZero { rs: Register, target: u32 },
    /// `BNEZ`.
    BranchUnlessZero { rs: Register, target: u32 },
    /// `ret`: waits for every pipeline, and halts.
    Return,
    /// Sets a pipeline's register, from 1 to 15, for later launches.
    SetPipelineReg { pipeline: Pipeline, register: u8, rs: Register },
    /// `LaunchMicroKernel`: runs a micro-kernel `outer` × `inner` times.
    Launch { pipeline: Pipeline, kernel: u32, outer: Register, inner: Register },
    /// `DependPush`: `from` posts a token for `to`, after its earlier work.
    Push { from: Pipeline, to: Pipeline },
    /// `DependPop`: `to` waits for a token of `from`.
    Pop { from: Pipeline, to: Pipeline },
}
