//! The device's commands, and a simulator that runs them on its memories and counts cycles.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use dnnc::extend::backend::{Argument, Space};
use dnnc::extend::dialects::accel::{Action, Operands, Work};
use dnnc::extend::runtime::{Device, Executable, KernelRun, Probe, Signature};
use dnnc::{Layer, RunError, RunReport, Scalar, Simulation, Tensor};

use super::SIDE;

const NAME: &str = "Acme (simulated)";

/// Every element is an `f32`.
const ELEMENT: usize = size_of::<f32>();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    Host(Space),
    Chip(usize),
}

/// A byte of a memory.
#[derive(Clone, Copy)]
pub struct Address(pub Memory, pub usize);

impl Address {
    pub fn plus(self, elements: i64) -> Self {
        Self(self.0, self.1.wrapping_add_signed(elements as isize * ELEMENT as isize))
    }
}

pub enum Command {
    /// Work on the operands that start at these addresses.
    Work(Work, Vec<Address>),
    /// The first engine posts a token for the second.
    Push([String; 2]),
    /// The second waits for it.
    Pop([String; 2]),
}

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    pub nodes: Vec<String>,
    pub arguments: Vec<Argument>,
    pub macs: u64,
    pub commands: Vec<Command>,
}

pub struct Program {
    pub signature: Signature,
    pub constants: Vec<Tensor>,
    pub arena_bytes: usize,
    /// The size of each memory on the chip.
    pub memories: Vec<usize>,
    pub kernels: Vec<Kernel>,
}

impl Executable for Program {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run_with(
        &self,
        inputs: &[&Tensor],
        outputs: &mut [Tensor],
        mut probe: Probe<'_>,
    ) -> Result<RunReport, RunError> {
        self.signature.prepare(inputs, outputs)?;
        let mut machine = self.machine(inputs, outputs);
        let mut simulation = Simulation::new(SIDE.pow(3) as u64);
        for (index, Kernel { name, nodes, arguments, macs, commands }) in self.kernels.iter().enumerate() {
            let fault = |message: &str| RunError::Fault {
                kernel: name.clone(),
                nodes: nodes.clone(),
                message: message.into(),
            };
            let cycles = machine.run(commands).map_err(fault)?;
            simulation.push(Layer::new(name, nodes, cycles, *macs));
            // This is all that `Model::check` needs to name the first kernel that goes wrong.
            if let Some(observer) = &mut probe.observer {
                let argument = &|at: usize| {
                    let &Argument { space, offset, bytes } = arguments.get(at)?;
                    machine.0[&Memory::Host(space)].get(offset..offset + bytes)
                };
                observer(KernelRun::new(index, name, Duration::ZERO, argument));
            }
        }
        for (at, output) in outputs.iter_mut().enumerate() {
            *output = Tensor::from_bytes(
                output.dtype(),
                output.shape(),
                &machine.0[&Memory::Host(Space::Output(at))],
            )?;
        }
        Ok(RunReport::simulated(simulation, None).on_device(NAME))
    }

    fn device(&self) -> Device {
        Device::Simulator { name: NAME.into() }
    }
}

impl Program {
    /// What has not been written yet is NaN.
    fn machine(&self, inputs: &[&Tensor], outputs: &[Tensor]) -> Machine {
        let (host, blank) = (Memory::Host, |bytes| vec![0xff; bytes]);
        let mut all = HashMap::from([(host(Space::Arena), blank(self.arena_bytes))]);
        all.extend(inputs.iter().enumerate().map(|(at, x)| (host(Space::Input(at)), x.bytes().to_vec())));
        all.extend(
            self.constants.iter().enumerate().map(|(at, x)| (host(Space::Constant(at)), x.bytes().to_vec())),
        );
        all.extend(
            outputs.iter().enumerate().map(|(at, x)| (host(Space::Output(at)), blank(x.bytes().len()))),
        );
        all.extend(self.memories.iter().enumerate().map(|(at, &bytes)| (Memory::Chip(at), blank(bytes))));
        Machine(all)
    }
}

struct Machine(HashMap<Memory, Vec<u8>>);

impl Machine {
    /// Runs commands in their order, which the tokens allow, and gives the time at which the last engine is done.
    fn run(&mut self, commands: &[Command]) -> Result<u64, &'static str> {
        let (mut clocks, mut tokens) = (HashMap::<&str, u64>::new(), HashMap::<_, VecDeque<u64>>::new());
        for command in commands {
            match command {
                Command::Work(work, starts) => {
                    self.work(work, starts).ok_or("an address is out of range")?;
                    let points_per_cycle = if work.action == Action::Contract { SIDE.pow(3) } else { SIDE };
                    let (repeats, intrinsic) = work.shape.split_at(work.shape.len() - work.intrinsic);
                    let cycles = intrinsic.iter().product::<usize>().div_ceil(points_per_cycle);
                    *clocks.entry(&work.engine).or_default() +=
                        (repeats.iter().product::<usize>() * cycles) as u64;
                }
                Command::Push(engines) => {
                    tokens.entry(engines).or_default().push_back(*clocks.entry(&engines[0]).or_default());
                }
                Command::Pop(engines) => {
                    let posted =
                        tokens.entry(engines).or_default().pop_front().ok_or("a token never comes")?;
                    let clock = clocks.entry(&engines[1]).or_default();
                    *clock = posted.max(*clock);
                }
            }
        }
        Ok(clocks.into_values().max().unwrap_or(0))
    }

    fn work(&mut self, work: &Work, starts: &[Address]) -> Option<()> {
        for point in 0..work.shape.iter().product() {
            let (mut at, mut rest) = (starts.to_vec(), point);
            for (axis, &size) in work.shape.iter().enumerate().rev() {
                for (address, strides) in at.iter_mut().zip(&work.strides) {
                    *address = address.plus((rest % size) as i64 * strides[axis]);
                }
                rest /= size;
            }
            let load = |&address: &Address| self.element(address).map(|bytes| f32::from_le_bytes(*bytes));
            let x: Vec<f32> = at.iter().map(load).collect::<Option<_>>()?;
            let mut scalars: Vec<Scalar> = x.iter().map(|&element| element.into()).collect();
            let result = match work.action {
                Action::Fill(value) => value,
                Action::Dma | Action::Copy | Action::Convert => scalars[1],
                Action::Contract => (x[0] + x[1] * x[2]).into(),
                Action::Reduce(_) if point % work.shape.last()? == 0 => scalars[1],
                Action::Reduce(combiner) => combiner.function().evaluate(&scalars),
                Action::Map(function, operands) => {
                    match operands {
                        Operands::Buffers => {}
                        Operands::Left(number) => scalars.insert(1, number),
                        Operands::Right(number) => scalars.push(number),
                    }
                    function.evaluate(&scalars[1..])
                }
            };
            *self.element(at[0])? = (result.to_f64() as f32).to_le_bytes();
        }
        Some(())
    }

    fn element(&mut self, Address(memory, byte): Address) -> Option<&mut [u8; ELEMENT]> {
        self.0.get_mut(&memory)?.get_mut(byte..)?.first_chunk_mut()
    }
}
