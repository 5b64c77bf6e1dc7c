//! Wraps a kernel's text in a module, and runs that compiled and interpreted.

use std::num::NonZeroUsize;
use std::sync::Arc;

use dnnc_ir::text::{self, Source};
use dnnc_ir::{DType, Module, Registry, Scalar, Tensor, Type};
use dnnc_llvm::Cpu;
use dnnc_runtime::host::HostExecutable;
use dnnc_runtime::{Executable, RunError, ThreadPool};

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    dnnc_dialects::register(&mut registry);
    registry
}

pub fn parse(text: &str) -> Module {
    text::parse(&Source::new("test.mlir", text), &registry())
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// This machine's CPU, and the older ones whose code it can run.
pub fn runnable_cpus() -> Vec<Cpu> {
    let named = ["x86-64-v3", "x86-64"].map(|name| Cpu::named(name).unwrap());
    [Cpu::host().unwrap()].into_iter().chain(named.into_iter().filter(Cpu::runs_here)).collect()
}

/// CPUs for which code must compile, whether or not this machine can run it.
pub fn foreign_cpus() -> [Cpu; 2] {
    ["x86-64-v4", "neoverse-n1"].map(|name| Cpu::named(name).unwrap())
}

/// Compiles and runs a module on two threads, with poisoned memory.
#[allow(unsafe_code)]
pub fn run(module: &Module, cpu: &Cpu, inputs: &[Tensor]) -> Result<Vec<Tensor>, RunError> {
    let pool = Arc::new(ThreadPool::new(NonZeroUsize::new(2).unwrap()).unwrap());
    let program = dnnc_llvm::compile(module, cpu).unwrap();
    // SAFETY: the tests' kernels stay within their buffers, as the interpreter checks.
    let executable = unsafe { HostExecutable::load(program, pool) }.unwrap().with_poison(true);
    let mut outputs = executable.signature().allocate_outputs().unwrap();
    executable.run(&inputs.iter().collect::<Vec<_>>(), &mut outputs).map(|()| outputs)
}

pub fn tensor(dtype: DType, elements: impl IntoIterator<Item = Scalar>) -> Tensor {
    let elements: Vec<Scalar> = elements.into_iter().map(|element| element.cast(dtype)).collect();
    let bytes =
        elements.iter().flat_map(|element| element.bits().to_le_bytes().into_iter().take(dtype.size()));
    Tensor::from_bytes(dtype, &[elements.len()], &bytes.collect::<Vec<_>>()).unwrap()
}

/// Small integers in no simple order, on which float arithmetic is exact.
pub fn numbers(dtype: DType, len: usize) -> Tensor {
    tensor(dtype, (0..len as i64).map(|at| (at * at * at % 11 % 7 - 2).into()))
}

/// A kernel that reads `%in0`, `%in1`… and writes `%out0`, `%out1`…
#[derive(Default)]
pub struct Kernel {
    pub inputs: Vec<Tensor>,
    outputs: Vec<(DType, usize)>,
    phases: String,
}

impl Kernel {
    pub fn new(inputs: impl IntoIterator<Item = Tensor>) -> Self {
        Self { inputs: inputs.into_iter().collect(), ..Self::default() }
    }

    /// Adds an output, and gives its name.
    pub fn output(&mut self, dtype: DType, len: usize) -> String {
        self.outputs.push((dtype, len));
        format!("%out{}", self.outputs.len() - 1)
    }

    /// Adds a parallel loop, whose body may use `%task` and the index `%zero`.
    pub fn phase(&mut self, tasks: usize, body: &str) -> &mut Self {
        self.phases += &format!(
            "loop.parallel {{tasks = {tasks}}} (%task: index) {{
               %zero = scalar.constant {{value = 0}} : index
               {body}
               loop.yield
             }}\n"
        );
        self
    }

    pub fn module(&self) -> Module {
        let (mut buffers, mut parameters, mut arguments, mut results, mut types) =
            (vec![], vec![], vec![], vec![], vec![]);
        let (mut before, mut after) = (String::new(), String::new());
        let shape = |dtype, len| format!("<{len}x{}>", Type::Scalar(dtype));
        for (n, input) in self.inputs.iter().enumerate() {
            let shape = shape(input.dtype(), input.len());
            buffers.push(format!("%in{n}"));
            parameters.push(format!("%in{n}: memref{shape}"));
            arguments.push(format!("%x{n}: tensor{shape}"));
            before += &format!("%in{n} = loop.to_buffer %x{n}\n");
        }
        for (n, &(dtype, len)) in self.outputs.iter().enumerate() {
            let shape = shape(dtype, len);
            buffers.push(format!("%out{n}"));
            parameters.push(format!("%out{n}: memref{shape}"));
            results.push(format!("%y{n}"));
            types.push(format!("tensor{shape}"));
            before += &format!("%out{n} = loop.alloc : memref{shape}\n");
            after += &format!("%y{n} = loop.to_tensor %out{n} {{shape = [{len}]}}\n");
        }
        let [buffers, parameters, arguments, results, types] =
            [buffers, parameters, arguments, results, types].map(|list| list.join(", "));
        parse(&format!(
            r#"func.func @kernel({parameters}) {{
                 {phases}
                 func.return
               }}
               func.func @main({arguments}) -> ({types}) {{
                 {before}
                 loop.launch {buffers} {{callee = "kernel", info = #tensor.info<name = "kernel">}}
                 {after}
                 func.return {results}
               }}"#,
            phases = self.phases
        ))
    }

    /// Checks that the code gives the interpreter's very bits.
    pub fn check(&self) {
        check(&self.module(), &self.inputs, |_, _, found, expected| found == expected);
    }
}

/// Compares each element on each CPU that runs here. `agree` also gets the output's number and the position.
pub fn check(module: &Module, inputs: &[Tensor], agree: impl Fn(usize, usize, Scalar, Scalar) -> bool) {
    let expected = dnnc_dialects::interp::run(&registry(), module, inputs).unwrap();
    for cpu in runnable_cpus() {
        let found = run(module, &cpu, inputs).unwrap();
        assert_eq!(found.len(), expected.len());
        for (output, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
            for (at, (found, expected)) in found.iter().zip(expected.iter()).enumerate() {
                assert!(
                    agree(output, at, found, expected),
                    "on {}, element {at} of output {output} is {found:?}, not {expected:?}\n{module}",
                    cpu.name()
                );
            }
        }
    }
    for cpu in foreign_cpus() {
        dnnc_llvm::compile(module, &cpu).unwrap();
    }
}

/// The attribute that makes a load give a vector, if there are lanes.
pub fn lanes_attribute(lanes: Option<usize>) -> String {
    lanes.map_or(String::new(), |lanes| format!("{{lanes = {lanes}}}"))
}
