//! The few calls of OpenCL 1.2 that are needed, found in the library at run time, and owners for what they give.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{fmt, ptr};

use libloading::Library;
use opencl_sys::cl_function_types::*;
use opencl_sys::*;

const LIBRARY: &str = "libOpenCL.so.1";

macro_rules! functions {
    ($($name:ident: $ty:ty,)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct Api {
            $(pub $name: $ty,)*
            _library: Library,
        }

        impl Api {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: it is the system's OpenCL loader, whose functions have the types that Khronos declares.
                unsafe {
                    let library = Library::new(LIBRARY)?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    clGetPlatformIDs: clGetPlatformIDs_t,
    clGetPlatformInfo: clGetPlatformInfo_t,
    clGetDeviceIDs: clGetDeviceIDs_t,
    clGetDeviceInfo: clGetDeviceInfo_t,
    clCreateContext: clCreateContext_t,
    clReleaseContext: clReleaseContext_t,
    clCreateCommandQueue: clCreateCommandQueue_t,
    clReleaseCommandQueue: clReleaseCommandQueue_t,
    clCreateBuffer: clCreateBuffer_t,
    clReleaseMemObject: clReleaseMemObject_t,
    clCreateProgramWithSource: clCreateProgramWithSource_t,
    clBuildProgram: clBuildProgram_t,
    clGetProgramBuildInfo: clGetProgramBuildInfo_t,
    clReleaseProgram: clReleaseProgram_t,
    clCreateKernel: clCreateKernel_t,
    clSetKernelArg: clSetKernelArg_t,
    clReleaseKernel: clReleaseKernel_t,
    clEnqueueFillBuffer: clEnqueueFillBuffer_t,
    clEnqueueWriteBuffer: clEnqueueWriteBuffer_t,
    clEnqueueReadBuffer: clEnqueueReadBuffer_t,
    clEnqueueNDRangeKernel: clEnqueueNDRangeKernel_t,
    clFinish: clFinish_t,
    clGetEventProfilingInfo: clGetEventProfilingInfo_t,
    clReleaseEvent: clReleaseEvent_t,
}

impl Api {
    /// Loads the library, if that has not been tried.
    pub fn get() -> Result<&'static Self, &'static libloading::Error> {
        static API: OnceLock<Result<Api, libloading::Error>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref()
    }
}

/// A function of OpenCL, to be called. The library must have been loaded.
macro_rules! function {
    ($name:ident) => {
        $crate::api::Api::get().ok().and_then(|api| api.$name).expect("the library has been loaded")
    };
}
pub(crate) use function;

/// What a call that failed has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(pub cl_int);

impl Status {
    pub fn check(code: cl_int) -> Result<(), Self> {
        if code == CL_SUCCESS { Ok(()) } else { Err(Self(code)) }
    }

    pub fn is_out_of_memory(self) -> bool {
        [CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY].contains(&self.0)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.0 {
            CL_DEVICE_NOT_AVAILABLE => "CL_DEVICE_NOT_AVAILABLE",
            CL_OUT_OF_RESOURCES => "CL_OUT_OF_RESOURCES",
            CL_BUILD_PROGRAM_FAILURE => "CL_BUILD_PROGRAM_FAILURE",
            CL_INVALID_BUILD_OPTIONS => "CL_INVALID_BUILD_OPTIONS",
            CL_INVALID_COMMAND_QUEUE => "CL_INVALID_COMMAND_QUEUE",
            CL_INVALID_KERNEL_NAME => "CL_INVALID_KERNEL_NAME",
            CL_INVALID_WORK_GROUP_SIZE => "CL_INVALID_WORK_GROUP_SIZE",
            other => return write!(f, "error {other}"),
        };
        f.write_str(name)
    }
}

/// A platform, a device or any other object.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: OpenCL's calls may come from any threads at once. The exception is setting a kernel's arguments, which is
// done before the kernel is shared.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

type Release = unsafe extern "C" fn(*mut c_void) -> cl_int;

/// An object that is released when it is dropped. The driver keeps it while commands or other objects use it.
#[derive(Debug)]
pub(crate) struct Owned(Handle, Release);

impl Owned {
    /// `create` must give an object that `release` takes, or else set the status.
    pub fn new(release: Release, create: impl FnOnce(&mut cl_int) -> *mut c_void) -> Result<Self, Status> {
        let mut code = CL_SUCCESS;
        let object = create(&mut code);
        Status::check(code).map(|()| Self(Handle(object), release))
    }

    pub fn raw(&self) -> *mut c_void {
        self.0.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the object is of the function's kind, and this is its one reference of ours.
        unsafe { self.1(self.raw()) };
    }
}

/// The answer to a query that takes a buffer's size, the buffer, and a place for the size that it needs.
pub(crate) fn query(ask: impl Fn(usize, *mut c_void, *mut usize) -> cl_int) -> Result<Vec<u8>, Status> {
    let mut size = 0;
    Status::check(ask(0, ptr::null_mut(), &mut size))?;
    let mut bytes = vec![0; size];
    Status::check(ask(size, bytes.as_mut_ptr().cast(), ptr::null_mut())).map(|()| bytes)
}

/// An answer that is a string.
pub(crate) fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().into()
}

/// An answer that is an unsigned integer, or the first of an array of them if they have 64 bits.
pub(crate) fn number(bytes: Vec<u8>) -> u64 {
    let narrow = || bytes.first_chunk().map_or(0, |word| u32::from_ne_bytes(*word).into());
    bytes.first_chunk().map_or_else(narrow, |word| u64::from_ne_bytes(*word))
}

/// The objects that a call lists, given a capacity, an array and a place for the count. A failure lists none.
fn list(ask: impl Fn(cl_uint, *mut *mut c_void, *mut cl_uint) -> cl_int) -> Vec<Handle> {
    let mut count = 0;
    ask(0, ptr::null_mut(), &mut count);
    let mut objects = vec![ptr::null_mut(); count as usize];
    if count == 0 || ask(count, objects.as_mut_ptr(), ptr::null_mut()) != CL_SUCCESS {
        return Vec::new();
    }
    objects.into_iter().map(Handle).collect()
}

/// A device of some platform.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceId {
    pub handle: Handle,
    platform: Handle,
}

impl DeviceId {
    /// The devices of all platforms. One whose hardware is absent has none.
    pub fn all() -> Vec<Self> {
        let devices = |platform: Handle| {
            // SAFETY: `list` gives room for as many as it says.
            let handles = list(|room, into, count| unsafe {
                function!(clGetDeviceIDs)(platform.0, CL_DEVICE_TYPE_ALL, room, into, count)
            });
            handles.into_iter().map(move |handle| Self { handle, platform })
        };
        // SAFETY: as above.
        let platforms = list(|room, into, count| unsafe { function!(clGetPlatformIDs)(room, into, count) });
        platforms.into_iter().flat_map(devices).collect()
    }

    pub fn info(self, name: cl_device_info) -> Result<Vec<u8>, Status> {
        // SAFETY: `query` gives as much room as it says.
        query(|room, into, size| unsafe { function!(clGetDeviceInfo)(self.handle.0, name, room, into, size) })
    }

    pub fn platform_name(self) -> Result<String, Status> {
        // SAFETY: `query` gives as much room as it says.
        query(|room, into, size| unsafe {
            function!(clGetPlatformInfo)(self.platform.0, CL_PLATFORM_NAME, room, into, size)
        })
        .map(text)
    }

    pub fn create_context(self) -> Result<Owned, Status> {
        let properties = [CL_CONTEXT_PLATFORM, self.platform.0 as cl_context_properties, 0];
        // SAFETY: the properties end in 0, there is one device, and there is no callback.
        Owned::new(function!(clReleaseContext), |status| unsafe {
            function!(clCreateContext)(properties.as_ptr(), 1, &self.handle.0, None, ptr::null_mut(), status)
        })
    }
}
