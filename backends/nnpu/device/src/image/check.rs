//! Checks that the parts of an image agree with each other.

use std::collections::HashSet;
use std::ops::Range;

use super::{Contents, Image, ImageError, Region};
use crate::Description;

impl Image {
    /// Checks the hardware, the program against it, the map of host memory and the layers.
    pub fn check(&self) -> Result<(), ImageError> {
        self.hardware.check()?;
        self.program.check(&self.hardware)?;
        let map = self.host_map()?;
        let mut start = 0;
        for layer in &self.layers {
            let refuse = |problem: String| Err(ImageError::Layer { name: layer.name.clone(), problem });
            if layer.start < start || layer.start as usize > self.program.code.len() {
                return refuse(format!("starts at instruction {}, which is out of order", layer.start));
            }
            start = layer.start;
            for Range { start, end } in layer.arguments.iter().filter(|range| !range.is_empty()) {
                if !map
                    .iter()
                    .any(|(range, _)| range.start <= (*start).into() && u64::from(*end) <= range.end)
                {
                    return refuse(format!("has an argument at {start:#x} that lies in no one region"));
                }
            }
        }
        Ok(())
    }

    /// The regions that are not empty, with their addresses, in the order of those.
    pub(crate) fn host_map(&self) -> Result<Vec<(Range<u64>, Contents)>, ImageError> {
        let refuse = |problem| Err(ImageError::HostMemory(problem));
        let (mut map, mut inputs, mut outputs) = (Vec::new(), HashSet::new(), HashSet::new());
        for &Region { address, contents } in &self.regions {
            let (bytes, is_first) = match contents {
                Contents::Input(at) => {
                    (self.signature.inputs.get(at).map(|spec| spec.bytes()), inputs.insert(at))
                }
                Contents::Output(at) => {
                    (self.signature.outputs.get(at).map(|spec| spec.bytes()), outputs.insert(at))
                }
                Contents::Constant(at) => {
                    (self.constants.get(at).map(|tensor| Ok(tensor.bytes().len())), true)
                }
                Contents::Arena { bytes } => (Some(Ok(bytes as usize)), true),
            };
            let Some(bytes) = bytes else { return refuse(format!("there is no {contents}")) };
            let end = bytes.map_or(u64::MAX, |bytes| u64::from(address) + bytes as u64);
            if !is_first {
                return refuse(format!("{contents} has two regions"));
            } else if end > 1 << 32 {
                return refuse(format!("{contents} at {address:#x} does not fit in 32-bit addresses"));
            } else if end > address.into() {
                map.push((address.into()..end, contents));
            }
        }
        if let Some(missing) = (0..self.signature.outputs.len()).find(|at| !outputs.contains(at)) {
            return refuse(format!("output {missing} has no region"));
        }
        map.sort_by_key(|(range, _)| range.start);
        match map.array_windows().find(|[(first, _), (second, _)]| first.end > second.start) {
            Some([(_, first), (range, second)]) => {
                refuse(format!("{second} at {:#x} overlaps {first}", range.start))
            }
            None => Ok(map),
        }
    }
}
