//! The process that compiles, checks and times candidates, so that a bad one cannot harm the search.

use std::collections::VecDeque;
use std::hint::black_box;
use std::io::{self, BufRead, Write};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use dnnc_dialects::graph::Constant;
use dnnc_ir::text::{self, Source};
use dnnc_ir::{Builder, Module, OptionGroup, PassCall, func};
use dnnc_passes::Level;
use dnnc_passes::tune::Failure;
use dnnc_runtime::{Executable, TensorSpec, ThreadPool};
use dnnc_tensor::{DType, Scalar, Tensor, TensorError};
use fastrand::Rng;

use super::protocol::{Entry, Greeting, Request, Setup, Times, VERSION, line};
use crate::compiler::Compiler;
use crate::model::Instance;
use crate::{Options, Result};

/// Reading this much pushes all else out of the caches that one core of a current CPU can use.
const MAX_SWEEP: usize = 64 << 20;
/// The distance between the bytes that a sweep reads.
const CACHE_LINE: usize = 64;
/// How much data, and how many programs, are kept for later requests.
const KEPT: (usize, usize) = (512 << 20, 64);
/// A program's turn lasts at least this long.
const TURN: Duration = Duration::from_millis(1);
/// A candidate that takes this many times as long as its reference gets no further rounds.
const LOST: f64 = 1.5;

/// Answers the requests of [`Model::tune`](crate::Model::tune) until `input` ends.
///
/// A worker program passes its standard input and output, and exits when this returns. That may be in the middle
/// of a measurement, so that a worker never outlives the process that started it.
pub fn serve(
    input: impl BufRead + Send + 'static,
    mut output: impl Write + Send + 'static,
) -> io::Result<()> {
    let ((request, requests), (end, ended)) = (mpsc::channel(), mpsc::channel());
    let (reading, working) = (Ending(end.clone()), Ending(end));
    thread::Builder::new().spawn(move || {
        let _ending = reading;
        input.lines().map_while(io::Result::ok).try_for_each(|line| request.send(line))
    })?;
    thread::Builder::new().stack_size(8 << 20).spawn(move || {
        let _ending = working;
        let mut answer = |text: String| output.write_all(text.as_bytes()).and_then(|()| output.flush()).ok();
        let bench = Bench::new(&requests.recv().ok()?);
        let greeting: Greeting = bench.as_ref().map(drop).map_err(String::clone);
        answer(line(&greeting))?;
        let mut bench = bench.ok()?;
        requests
            .into_iter()
            .try_for_each(|text| answer(line(&bench.answer(&serde_json::from_str(&text).ok()?))))
    })?;
    ended.recv().map_err(io::Error::other)
}

/// Reports the end of the thread that owns it, be that by a panic.
struct Ending(mpsc::Sender<()>);

impl Drop for Ending {
    fn drop(&mut self) {
        let _ = self.0.send(());
    }
}

/// What a kernel is run on, and what it must give.
struct Data {
    inputs: Vec<Tensor>,
    expected: Tensor,
}

/// A kernel that has been compiled and checked.
struct Program {
    text: String,
    weights: Vec<usize>,
    executable: Box<dyn Executable>,
    data: Rc<Data>,
}

struct Bench {
    compiler: Compiler,
    pool: Arc<ThreadPool>,
    /// The latest to be used is first.
    programs: VecDeque<Rc<Program>>,
    /// Stands for the weights of a model's other kernels.
    others: Vec<u8>,
}

impl Bench {
    fn new(setup: &str) -> Result<Self, String> {
        let setup: Setup = serde_json::from_str(setup).map_err(|cause| cause.to_string())?;
        if setup.version != VERSION {
            return Err(format!("it has version {VERSION}, but the library has {}", setup.version));
        }
        let call = PassCall::parse_pipeline(&setup.pipeline)?.pop().ok_or("it was given no target")?;
        let options = Options { hardware: OptionGroup::pick(&call.options)?, ..Options::default() };
        let compiler = Compiler::new(&options.target(call.name).optimize(false).poison(true));
        let compiler = compiler.map_err(|error| error.to_string())?;
        let pool = compiler.start_pool().map_err(|error| error.to_string())?;
        Ok(Self { compiler, pool, programs: VecDeque::new(), others: Vec::new() })
    }

    fn answer(&mut self, Request { rounds, entries }: &Request) -> Times {
        let programs: Vec<Rc<Program>> =
            entries.iter().map(|entry| self.program(entry)).collect::<Result<_, _>>()?;
        let longest = entries.iter().map(|entry| entry.other_bytes).fold(self.others.len(), usize::max);
        // Pages of zeros would all be the same page.
        self.others.resize(longest.min(MAX_SWEEP), 1);
        let mut times = vec![Vec::new(); programs.len()];
        for _ in 0..(*rounds).max(1) {
            for ((program, entry), times) in programs.iter().zip(entries).zip(&mut times) {
                self.take_turn(program, entry.other_bytes, times).map_err(|_| Failure::Refused)?;
                times.sort_by(f64::total_cmp);
            }
            if let ([first, second], [reference, candidate]) = (&programs[..], &times[..])
                && Rc::ptr_eq(&first.data, &second.data)
                && candidate[0] > LOST * reference[0]
            {
                break;
            }
        }
        // Noise only ever adds time, so the lower quartile is steadier than the median.
        Ok(times.iter().map(|times| times[times.len() / 4].max(1e-9)).collect())
    }

    /// Times some runs with the caches as they are in the model: the inputs fresh, and the weights long unused.
    fn take_turn(&self, program: &Program, other_bytes: usize, times: &mut Vec<f64>) -> Result {
        let inputs: Vec<&Tensor> = program.data.inputs.iter().collect();
        let mut outputs = program.executable.signature().allocate_outputs()?;
        let (start, earlier) = (Instant::now(), times.len());
        // The first run finds the caches as the previous program left them.
        while times.len() < earlier + 2 || start.elapsed() < TURN {
            if other_bytes > 0 {
                self.sweep(&self.others[..other_bytes.min(self.others.len())]);
                let computed = (0..inputs.len()).filter(|input| !program.weights.contains(input));
                computed.for_each(|input| self.sweep(inputs[input].bytes()));
            }
            let mut elapsed = Duration::ZERO;
            program
                .executable
                .run_observed(&inputs, &mut outputs, &mut |kernel| elapsed += kernel.elapsed)?;
            times.push(elapsed.as_secs_f64());
        }
        Ok(())
    }

    /// Reads memory into the caches of all threads.
    fn sweep(&self, bytes: &[u8]) {
        let parts: Vec<&[u8]> = bytes.chunks(bytes.len().div_ceil(self.pool.threads()).max(1)).collect();
        self.pool.for_each(parts.len() as u32, |part| {
            black_box(parts[part as usize].iter().step_by(CACHE_LINE).fold(0, |all, byte| all ^ byte));
        });
    }

    fn program(
        &mut self,
        Entry { weights, reference, candidate, .. }: &Entry,
    ) -> Result<Rc<Program>, Failure> {
        let reference = self.remembered(reference, weights, |bench| bench.reference(reference, weights))?;
        let Some(candidate) = candidate else { return Ok(reference) };
        self.remembered(candidate, weights, |bench| {
            let Data { inputs, expected } = &*reference.data;
            let compiled = bench.parse(candidate).and_then(|module| bench.compile(module, weights, inputs));
            let executable = compiled.map_err(|_| Failure::Refused)?;
            match run(&*executable, inputs) {
                Ok(found) if agrees(&found, expected) => Ok((executable, reference.data.clone())),
                _ => Err(Failure::Wrong),
            }
        })
    }

    fn remembered(
        &mut self,
        text: &str,
        weights: &[usize],
        make: impl FnOnce(&Self) -> Result<(Box<dyn Executable>, Rc<Data>), Failure>,
    ) -> Result<Rc<Program>, Failure> {
        let known =
            self.programs.iter().position(|program| program.text == text && program.weights == weights);
        let program = match known.and_then(|at| self.programs.remove(at)) {
            Some(program) => program,
            None => {
                let (executable, data) = make(self)?;
                Rc::new(Program { text: text.into(), weights: weights.into(), executable, data })
            }
        };
        self.programs.push_front(program.clone());
        let mut bytes = 0;
        let fitting = self.programs.iter().take(KEPT.1).take_while(|program| {
            bytes += program.data.inputs.iter().map(|input| input.bytes().len()).sum::<usize>();
            bytes <= KEPT.0
        });
        self.programs.truncate(fitting.count().max(2));
        Ok(program)
    }

    /// Compiles a kernel, and finds data that it accepts. A NaN in its result could hide a missed write.
    fn reference(&self, text: &str, weights: &[usize]) -> Result<(Box<dyn Executable>, Rc<Data>), Failure> {
        let attempt = |fill: Fill| -> Result<_> {
            let (module, mut random) = (self.parse(text)?, Rng::with_seed(0));
            let specs = dnnc_backend::signature(&module)?.inputs;
            let inputs =
                specs.iter().map(|spec| fill.tensor(spec, &mut random)).collect::<Result<Vec<_>, _>>()?;
            let executable = self.compile(module, weights, &inputs)?;
            let expected = run(&*executable, &inputs)?;
            Ok((executable, Rc::new(Data { inputs, expected })))
        };
        let mut first = Err(Failure::Refused);
        for found in [Fill::Varied, Fill::Positive, Fill::Zero].into_iter().flat_map(attempt) {
            if !has_nan(&found.1.expected) {
                return Ok(found);
            }
            // The padding of a blocked result is never written, whatever the data.
            first = first.or(Ok(found));
        }
        first
    }

    fn parse(&self, text: &str) -> Result<Module> {
        Ok(text::parse(&Source::new("<kernel>", text), &self.compiler.registry)?)
    }

    fn compile(
        &self,
        mut module: Module,
        weights: &[usize],
        inputs: &[Tensor],
    ) -> Result<Box<dyn Executable>> {
        let body = func::entry(&module)?.0.body();
        let (arguments, first) = (module.arguments(body).to_vec(), module.op_ids(body)[0]);
        for (_, (argument, data)) in
            arguments.into_iter().zip(inputs).enumerate().filter(|(at, _)| weights.contains(at))
        {
            let constant = Builder::before(&mut module, first).op(Constant::from(data.clone()), &[])?;
            module.replace_uses(argument, constant);
        }
        let mut instance = Instance { module, source: None };
        self.compiler.lower(&mut instance, Level::LAST, |_| {})?;
        self.compiler.load(instance, self.pool.clone())
    }
}

/// The kinds of data to try, from the most telling to the one that any index accepts.
#[derive(Clone, Copy)]
enum Fill {
    /// Floats of either sign, and small integers.
    Varied,
    /// Numbers that roots, logarithms and divisions accept.
    Positive,
    /// Positive floats, and zero for integers.
    Zero,
}

impl Fill {
    fn tensor(self, spec: &TensorSpec, random: &mut Rng) -> Result<Tensor, TensorError> {
        let (low, integers) = match self {
            Self::Varied => (-1.0, 0..4),
            Self::Positive => (0.25, 1..3),
            Self::Zero => (0.25, 0..1),
        };
        if !spec.dtype.is_float() {
            return Tensor::from_fn(spec.dtype, &spec.shape, |_| Scalar::from(random.i64(integers.clone())));
        }
        let draw = |floats: &mut [f32]| floats.fill_with(|| low + (1.0 - low) * random.f32());
        Tensor::build(&spec.shape, draw)?.cast(spec.dtype)
    }
}

fn run(executable: &dyn Executable, inputs: &[Tensor]) -> Result<Tensor> {
    let mut outputs = executable.signature().allocate_outputs()?;
    executable.run(&inputs.iter().collect::<Vec<_>>(), &mut outputs)?;
    Ok(outputs.swap_remove(0))
}

fn has_nan(tensor: &Tensor) -> bool {
    match tensor.as_slice::<f32>() {
        Ok(floats) => floats.iter().any(|x| x.is_nan()),
        Err(_) => tensor.iter().any(|x| x.to_f64().is_nan()),
    }
}

/// Whether every element is as near as the order of a sum explains. A norm would hide one bad element among millions.
fn agrees(found: &Tensor, expected: &Tensor) -> bool {
    let tolerance = match expected.dtype() {
        _ if found.bytes() == expected.bytes() => return true,
        DType::F64 => 1e-9,
        DType::F32 => 2e-4,
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => return false,
    };
    let squares = expected.iter().map(|x| x.to_f64().powi(2)).filter(|square| square.is_finite());
    let typical = (squares.sum::<f64>() / expected.len() as f64).sqrt();
    let is_near = |(x, y): (f64, f64)| {
        x == y
            || (x.is_nan() && y.is_nan())
            || (y.is_finite() && (x - y).abs() <= tolerance * (typical + y.abs()))
    };
    found.len() == expected.len()
        && found.iter().zip(expected.iter()).map(|(x, y)| (x.to_f64(), y.to_f64())).all(is_near)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_element_disagrees_but_rounding_does_not() {
        let with = |last: f32| {
            Tensor::build(&[10_000], |floats: &mut [f32]| {
                floats.fill(2.0);
                floats[9_999] = last;
            })
            .unwrap()
        };
        assert!(agrees(&with(2.000_01), &with(2.0)));
        assert!(!agrees(&with(2.01), &with(2.0)));
        assert!(!agrees(&with(f32::NAN), &with(2.0)));
        assert!(!agrees(&with(2.0), &with(f32::INFINITY)));
        let integer = |value: i32| Tensor::from_slice(&[1], &[value]).unwrap();
        assert!(!agrees(&integer(1_000_001), &integer(1_000_000)));
    }
}
