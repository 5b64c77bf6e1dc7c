//! Runs programs in ONNX Runtime, which `peer.py` keeps in a process of its own.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use dnnc_dialects::graph::{ArgReduce, ArgSort, Elementwise, Reduce, Scatter};
use dnnc_dialects::scalar::{Combiner, Function};
use dnnc_ir::{DType, OpRef, Tensor, Value, Verdict};
use dnnc_runtime::files;
use tempfile::TempDir;

use super::program::Program;
use super::spelling::{is_spelt, spell};
use crate::oracle::{Expected, Rounding};

pub struct OnnxRuntime {
    process: RefCell<Child>,
    folder: TempDir,
    compared: Cell<usize>,
}

impl OnnxRuntime {
    pub fn start() -> Self {
        let python = std::env::var_os("DNNC_PYTHON").expect("DNNC_PYTHON is a Python that has ONNX Runtime");
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(python);
        command.args(["-c", include_str!("peer.py")]).arg(folder.path()).env("ORT_DISABLE_TELEMETRY", "1");
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { process: process.into(), folder, compared: Cell::new(0) }
    }

    /// How many ops it has run.
    pub fn compared(&self) -> usize {
        self.compared.get()
    }

    /// Checks as much of a program as ONNX Runtime is a reference for.
    pub fn check(&self, program: &Program) -> Verdict {
        let mut program = program.restricted(|op, values| is_spelt(op) && is_reference(op, values));
        // An output that no op computes says nothing, and may be of a type that NumPy lacks.
        let mut outputs = program.outputs().to_vec();
        outputs.retain(|&output| program.computations().any(|op| op.result() == output));
        if outputs.is_empty() {
            return Ok(());
        }
        program = program.cut(&program.values(), &outputs, &[]);
        let expected = Expected::of(&dnnc::registry(), &program.module, &program.inputs, Rounding::Peer)?;
        let found = self.run(&program).map_err(|error| format!("refused: {error}"))?;
        self.compared.update(|count| count + program.computations().count());
        expected.check(&found).map_err(|cause| format!("ONNX Runtime: {cause}"))
    }

    fn run(&self, program: &Program) -> Verdict<Vec<Tensor>> {
        let path = |name| self.folder.path().join(name);
        std::fs::write(path("model.onnx"), spell(program)).unwrap();
        let inputs = program.inputs.iter().enumerate().map(|(at, input)| (format!("x{at}"), input));
        files::write_npz(path("inputs.npz"), inputs).unwrap();

        let (mut process, mut answer) = (self.process.borrow_mut(), String::new());
        writeln!(process.stdin.as_mut().unwrap()).unwrap();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        match answer.trim() {
            "ok" => Ok(files::read_named(path("outputs.npz")).unwrap().into_iter().map(|(_, y)| y).collect()),
            "" => Err("the process has ended".into()),
            error => Err(error.into()),
        }
    }
}

impl Drop for OnnxRuntime {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends.
        self.process.get_mut().wait().unwrap();
    }
}

/// Whether ONNX Runtime has a kernel for an op, and gives what ONNX specifies on these values.
fn is_reference(op: OpRef<'_>, values: &HashMap<Value, Tensor>) -> bool {
    use Function::*;
    let tensors = || op.operands().iter().chain(op.results()).map(|value| &values[value]);
    // Its kernels differ among themselves on NaN and infinities, and many refuse an empty tensor.
    let is_plain = |tensor: &Tensor| {
        matches!(tensor.dtype(), DType::F32 | DType::I64 | DType::Bool)
            && !tensor.is_empty()
            && tensor.iter().all(|element| element.to_f64().abs() < 1e9)
    };
    let function = op.get().map(|&Elementwise(function)| function);
    let data = op.operands()[usize::from(function == Some(Select))];
    let has_kernel = match (values[&data].dtype(), function) {
        (DType::Bool, Some(function)) => matches!(function, And | Or | Xor | Not | Eq | Ne | Cast(_)),
        (DType::Bool, None) => {
            !(op.is::<ArgReduce>() || op.is::<ArgSort>() || op.is::<Reduce>() || op.is::<Scatter>())
        }
        (DType::I64, Some(Relu)) => false,
        // ONNX leaves overflow open, and its products saturate where ours wrap.
        (DType::I64, None) => op.get().is_none_or(|reduce: &Reduce| reduce.combiner != Combiner::Mul),
        _ => true,
    };
    has_kernel && tensors().all(is_plain)
}
