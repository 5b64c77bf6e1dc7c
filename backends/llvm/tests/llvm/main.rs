//! Compiles hand-written `loop` IR, and compares what it computes with the interpreter.

mod accuracy;
mod assembly;
mod backend;
mod control;
mod functions;
mod harness;
mod memory;
mod program;
