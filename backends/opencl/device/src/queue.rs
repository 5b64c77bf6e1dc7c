//! Builds kernels, moves data and launches, on one device.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::{self, null, null_mut};
use std::time::Duration;

use opencl_sys::*;

use crate::api::{Owned, Status, function, number, query, text};
use crate::{Device, Error, Phase};

/// A block of the device's memory.
pub(crate) struct Memory {
    buffer: Owned,
    bytes: usize,
}

/// An argument of a kernel function.
pub(crate) enum Parameter<'a> {
    Memory(&'a Memory),
    Number(usize),
}

/// Source that the driver has built.
pub(crate) struct Built(Owned);

/// A kernel function with its arguments set, ready to be launched.
pub(crate) struct Launch {
    kernel: Owned,
    global: usize,
    local: usize,
    /// What to call it in an error.
    name: String,
}

/// A device's commands, which run in order.
pub(crate) struct Queue {
    pub device: &'static Device,
    context: &'static Owned,
    plain: Owned,
    /// Time stamps slow every launch down, so they have a queue of their own. It is empty between calls.
    profiling: Owned,
}

impl Queue {
    pub fn new(device: &'static Device) -> Result<Self, Error> {
        let context = device.context()?;
        let queue = |properties| {
            // SAFETY: the context is the device's.
            let queue = Owned::new(function!(clReleaseCommandQueue), |status| unsafe {
                function!(clCreateCommandQueue)(context.raw(), device.id.handle.0, properties, status)
            });
            queue.map_err(|status| Error::of_call(&device.name, "making a queue", status))
        };
        Ok(Self { device, context, plain: queue(0)?, profiling: queue(CL_QUEUE_PROFILING_ENABLE)? })
    }

    fn failed(&self, doing: &str) -> impl Fn(Status) -> Error {
        move |status| Error::of_call(&self.device.name, doing, status)
    }

    /// `source` must not be empty.
    pub fn build(&self, source: &str) -> Result<Built, Error> {
        let (device, id) = (self.device, self.device.id.handle.0);
        // SAFETY: there is one string, whose length is given.
        let program = Owned::new(function!(clReleaseProgram), |status| unsafe {
            function!(clCreateProgramWithSource)(
                self.context.raw(),
                1,
                &mut source.as_ptr().cast(),
                &source.len(),
                status,
            )
        });
        let program = program.map_err(self.failed("reading the kernels"))?;
        let options = match device.rounds_correctly {
            true => c"-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt",
            false => c"-cl-std=CL1.2 -w",
        };
        // SAFETY: there is one device. With no callback, the call returns when the build is over.
        let code =
            unsafe { function!(clBuildProgram)(program.raw(), 1, &id, options.as_ptr(), None, null_mut()) };
        let Err(status) = Status::check(code) else { return Ok(Built(program)) };
        // SAFETY: `query` gives as much room as it says.
        let log = query(|room, into, size| unsafe {
            function!(clGetProgramBuildInfo)(program.raw(), id, CL_PROGRAM_BUILD_LOG, room, into, size)
        });
        Err(Error::Build {
            device: device.name.clone(),
            status: status.to_string(),
            log: log.map(text).unwrap_or_default(),
        })
    }

    /// Memory that is filled with `byte`. Drivers allocate on first use, so filling is also what makes them do so.
    pub fn allocate(&self, bytes: usize, byte: u8) -> Result<Memory, Error> {
        let bytes = bytes.max(1);
        // SAFETY: there is no host pointer.
        let buffer = Owned::new(function!(clReleaseMemObject), |status| unsafe {
            function!(clCreateBuffer)(self.context.raw(), CL_MEM_READ_WRITE, bytes, null_mut(), status)
        });
        let memory = Memory { buffer: buffer.map_err(self.failed("allocating a buffer"))?, bytes };
        self.fill(&memory, byte).map(|()| memory)
    }

    pub fn fill(&self, Memory { buffer, bytes }: &Memory, byte: u8) -> Result<(), Error> {
        let (queue, pattern) = (self.plain.raw(), ptr::from_ref(&byte).cast());
        // SAFETY: the pattern is copied before the call returns.
        let code = unsafe {
            function!(clEnqueueFillBuffer)(queue, buffer.raw(), pattern, 1, 0, *bytes, 0, null(), null_mut())
        };
        Status::check(code).map_err(self.failed("filling a buffer"))
    }

    pub fn write(&self, memory: &Memory, bytes: &[u8]) -> Result<(), Error> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (queue, buffer, data) = (self.plain.raw(), memory.buffer.raw(), bytes.as_ptr().cast());
        // SAFETY: the call blocks until the bytes have been read, and OpenCL checks the range.
        let code = unsafe {
            function!(clEnqueueWriteBuffer)(
                queue,
                buffer,
                CL_BLOCKING,
                0,
                bytes.len(),
                data,
                0,
                null(),
                null_mut(),
            )
        };
        Status::check(code).map_err(self.failed("copying to it"))
    }

    pub fn read(&self, memory: &Memory, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (queue, buffer, len, data) =
            (self.plain.raw(), memory.buffer.raw(), bytes.len(), bytes.as_mut_ptr().cast());
        // SAFETY: the call blocks until the bytes have been written, and OpenCL checks the range.
        let code = unsafe {
            function!(clEnqueueReadBuffer)(
                queue,
                buffer,
                CL_BLOCKING,
                offset,
                len,
                data,
                0,
                null(),
                null_mut(),
            )
        };
        Status::check(code).map_err(self.failed("copying from it"))
    }

    /// The memory among the parameters must outlive the launch, and the function must keep within it. That is so of
    /// the backend's code, and a module is trusted as a program is.
    pub fn prepare(
        &self,
        built: &Built,
        name: &str,
        phase: &Phase,
        parameters: &[Parameter<'_>],
    ) -> Result<Launch, Error> {
        let doing = format!("preparing kernel '{name}'");
        let symbol = CString::new(phase.symbol.as_str()).map_err(|cause| Error::Plan(cause.to_string()))?;
        // SAFETY: the name ends in a zero byte.
        let kernel = Owned::new(function!(clReleaseKernel), |status| unsafe {
            function!(clCreateKernel)(built.0.raw(), symbol.as_ptr(), status)
        });
        let kernel = kernel.map_err(self.failed(&doing))?;
        for (position, parameter) in (0..).zip(parameters) {
            let value: &[u8] = match parameter {
                Parameter::Memory(memory) => &memory.buffer.raw().expose_provenance().to_ne_bytes(),
                Parameter::Number(number) => &(*number as u64).to_ne_bytes(),
            };
            // SAFETY: the value has the type that `Phase` documents for its position, and is copied.
            let code = unsafe {
                function!(clSetKernelArg)(kernel.raw(), position, value.len(), value.as_ptr().cast())
            };
            Status::check(code).map_err(self.failed(&doing))?;
        }
        Ok(Launch { kernel, global: phase.groups * phase.items, local: phase.items, name: name.into() })
    }

    fn enqueue(&self, queue: &Owned, launch: &Launch, event: Option<&mut cl_event>) -> Result<(), Error> {
        let (Launch { kernel, global, local, name }, event) =
            (launch, event.map_or(null_mut(), ptr::from_mut));
        // SAFETY: there is one dimension, for which the sizes are given. `prepare` says what the kernel may touch.
        let code = unsafe {
            function!(clEnqueueNDRangeKernel)(
                queue.raw(),
                kernel.raw(),
                1,
                null(),
                global,
                local,
                0,
                null(),
                event,
            )
        };
        Status::check(code).map_err(|status| self.failed(&format!("launching kernel '{name}'"))(status))
    }

    /// Starts the launches, and does not wait for them.
    pub fn start(&self, launches: &[Launch]) -> Result<(), Error> {
        launches.iter().try_for_each(|launch| self.enqueue(&self.plain, launch, None))
    }

    /// Waits for all that has been started.
    pub fn finish(&self) -> Result<(), Error> {
        self.drain(&self.plain)
    }

    fn drain(&self, queue: &Owned) -> Result<(), Error> {
        // SAFETY: it is a queue.
        Status::check(unsafe { function!(clFinish)(queue.raw()) }).map_err(self.failed("running kernels"))
    }

    /// Runs the launches by themselves, and gives the sum of their times by the device's clock.
    pub fn time(&self, launches: &[Launch]) -> Result<Duration, Error> {
        self.finish()?;
        let time = |launch| {
            let mut event = null_mut();
            self.enqueue(&self.profiling, launch, Some(&mut event))?;
            let event = Owned::new(function!(clReleaseEvent), |_| event).map_err(self.failed("timing"))?;
            self.drain(&self.profiling)?;
            let stamp = |name| {
                // SAFETY: `query` gives as much room as it says.
                let stamp = query(|room, into, size| unsafe {
                    function!(clGetEventProfilingInfo)(event.raw(), name, room, into, size)
                });
                stamp.map(number).map_err(self.failed("reading its clock"))
            };
            Ok(Duration::from_nanos(
                stamp(CL_PROFILING_COMMAND_END)?.saturating_sub(stamp(CL_PROFILING_COMMAND_START)?),
            ))
        };
        launches.iter().map(time).sum()
    }
}
