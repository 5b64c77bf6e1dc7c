//! Lists the devices, reads their limits, and chooses one.

use std::fmt;
use std::sync::OnceLock;

use opencl_sys::*;

use crate::Error;
use crate::api::{Api, DeviceId, Owned, Status, number, text};

/// What sort of processor a device is, from the most preferred to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DeviceKind {
    Gpu,
    Accelerator,
    Cpu,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["gpu", "accelerator", "cpu"][*self as usize])
    }
}

/// What a device's kernels must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How many compute units run groups side by side.
    pub units: usize,
    /// The most items that a group may have.
    pub items: usize,
    /// The local memory that a group may use.
    pub local_bytes: usize,
    /// The size of all of a kernel's parameters together.
    pub parameter_bytes: usize,
    /// Whether it computes with `double`.
    pub has_f64: bool,
}

/// By name, limits that stand for a device elsewhere: an NVIDIA H100's, and some that nearly every GPU meets.
pub const PRESETS: [(&str, Limits); 2] = [
    (
        "large-gpu",
        Limits { units: 132, items: 1024, local_bytes: 48 << 10, parameter_bytes: 4096, has_f64: true },
    ),
    (
        "small-gpu",
        Limits { units: 8, items: 256, local_bytes: 32 << 10, parameter_bytes: 1024, has_f64: false },
    ),
];

/// An OpenCL device.
#[derive(Debug)]
#[non_exhaustive]
pub struct Device {
    /// Its position in [`Device::all`].
    pub number: usize,
    /// Its name.
    pub name: String,
    /// What sort it is.
    pub kind: DeviceKind,
    /// Its platform's name.
    pub platform: String,
    /// Its driver's version.
    pub driver: String,
    /// What its kernels must keep to.
    pub limits: Limits,
    /// The size of its global memory.
    pub memory_bytes: u64,
    /// The size of the largest buffer that it allocates.
    pub buffer_bytes: u64,
    pub(crate) rounds_correctly: bool,
    pub(crate) id: DeviceId,
    /// Making one takes a GPU's driver a large part of a second, so all executables share it.
    context: OnceLock<Result<Owned, Error>>,
}

impl Device {
    /// The devices of all platforms that are available and can build kernels. There is at least one.
    pub fn all() -> Result<&'static [Self], Error> {
        // The library, once loaded, belongs to the process, and so do its devices.
        static ALL: OnceLock<Result<Vec<Device>, Error>> = OnceLock::new();
        ALL.get_or_init(Self::discover).as_deref().map_err(Error::clone)
    }

    /// The device that is wanted: by its number, its kind, or a part of its name or its platform's. Where that leaves
    /// a choice, a GPU goes before a CPU, and then one with more compute units.
    pub fn choose(wanted: Option<&str>) -> Result<&'static Self, Error> {
        let (all, wanted) = (Self::all()?, wanted.unwrap_or_default());
        let part = wanted.trim().to_lowercase();
        let matches = |device: &&Self| match part.parse::<usize>() {
            Ok(number) if number < all.len().max(10) => device.number == number,
            _ if ["gpu", "accelerator", "cpu"].contains(&part.as_str()) => device.kind.to_string() == part,
            _ => [&device.name, &device.platform].iter().any(|name| name.to_lowercase().contains(&part)),
        };
        let best =
            all.iter().filter(matches).min_by_key(|device| (device.kind, usize::MAX - device.limits.units));
        let known = || all.iter().map(|device| format!("{} '{}'", device.number, device.name)).collect();
        best.ok_or_else(|| Error::NoSuchDevice { wanted: wanted.into(), known: known() })
    }

    /// Its address on the bus, as in `0000:3b:00.0`, if its driver tells.
    pub fn pci_address(&self) -> Option<String> {
        let info = self.id.info(CL_DEVICE_PCI_BUS_INFO_KHR).ok()?;
        let words: [[u8; 4]; 4] = info.as_chunks().0.try_into().ok()?;
        let [domain, bus, device, function] = words.map(u32::from_ne_bytes);
        Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
    }

    pub(crate) fn context(&self) -> Result<&Owned, Error> {
        let open =
            || self.id.create_context().map_err(|status| Error::of_call(&self.name, "opening it", status));
        self.context.get_or_init(open).as_ref().map_err(Error::clone)
    }

    fn discover() -> Result<Vec<Self>, Error> {
        Api::get().map_err(|cause| Error::NoLibrary(cause.to_string()))?;
        let mut all = Vec::new();
        for id in DeviceId::all() {
            // A device whose driver is out of order must not hide the others.
            if [CL_DEVICE_AVAILABLE, CL_DEVICE_COMPILER_AVAILABLE]
                .into_iter()
                .all(|name| id.info(name).is_ok_and(|flag| number(flag) != 0))
            {
                all.extend(Self::read(all.len(), id).ok());
            }
        }
        if all.is_empty() { Err(Error::NoPlatform) } else { Ok(all) }
    }

    fn read(position: usize, id: DeviceId) -> Result<Self, Status> {
        let (word, string) = (|name| id.info(name).map(number), |name| id.info(name).map(text));
        let kind = match word(CL_DEVICE_TYPE)? {
            bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
            bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
            _ => DeviceKind::Accelerator,
        };
        let limits = Limits {
            units: word(CL_DEVICE_MAX_COMPUTE_UNITS)?.max(1) as usize,
            items: word(CL_DEVICE_MAX_WORK_GROUP_SIZE)?.min(word(CL_DEVICE_MAX_WORK_ITEM_SIZES)?).max(1)
                as usize,
            local_bytes: word(CL_DEVICE_LOCAL_MEM_SIZE)? as usize,
            parameter_bytes: word(CL_DEVICE_MAX_PARAMETER_SIZE)? as usize,
            has_f64: word(CL_DEVICE_DOUBLE_FP_CONFIG).is_ok_and(|config| config != 0),
        };
        Ok(Self {
            number: position,
            name: string(CL_DEVICE_NAME)?,
            kind,
            platform: id.platform_name()?,
            driver: string(CL_DRIVER_VERSION)?,
            limits,
            memory_bytes: word(CL_DEVICE_GLOBAL_MEM_SIZE)?,
            buffer_bytes: word(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
            rounds_correctly: word(CL_DEVICE_SINGLE_FP_CONFIG)? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
            id,
            context: OnceLock::new(),
        })
    }
}
