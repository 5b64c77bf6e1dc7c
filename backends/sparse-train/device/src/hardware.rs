//! The hardware description: the sizes and rates that one design differs from another in.

use std::fmt;

use dnnc_hardware::{Choice, Description, Field, HardwareError};

/// One design.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hardware {
    /// How tensors are stored. Sums are always `f32`.
    pub float: Float,
    /// The cores of the array.
    pub cores: u32,
    /// The columns of a core. Each holds one filter, and ends in a post-processor.
    pub columns: u32,
    /// The processing elements of a column. Each takes one row of an image.
    pub rows: u32,
    /// The outputs that a processing element works on at a time.
    pub outputs: u32,
    /// The weight memory of a column.
    pub weight_bytes: u32,
    /// The rate of one post-processor.
    pub post_elements_per_cycle: u32,
    /// The size of the device's memory.
    pub memory_bytes: u32,
    /// Its rate.
    pub memory_bytes_per_cycle: u32,
}

/// A type that tensors are stored in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Float {
    F16,
    F32,
}

impl Hardware {
    /// The preset `f16`, which is the default.
    pub const F16: Self = Self {
        float: Float::F16,
        cores: 8,
        columns: 8,
        rows: 4,
        outputs: 16,
        weight_bytes: 8 << 10,
        post_elements_per_cycle: 1,
        memory_bytes: 1 << 30,
        memory_bytes_per_cycle: 64,
    };

    /// The preset `f32`, for checking.
    pub const F32: Self = Self { float: Float::F32, ..Self::F16 };

    /// The filters that the array works on at a time.
    pub fn filters(&self) -> usize {
        self.cores as usize * self.columns as usize
    }

    /// The processing elements.
    pub fn elements(&self) -> usize {
        self.filters() * self.rows as usize
    }

    /// The input channels of a filter with that many taps that fit the weight memory.
    pub(crate) fn channels(&self, taps: usize) -> usize {
        self.weight_bytes as usize / (taps * self.float.bytes())
    }
}

impl Description for Hardware {
    const PRESETS: &[(&str, Self)] = &[("f16", Self::F16), ("f32", Self::F32)];
    const KEYS: &str = "types.float, array.{cores,columns,rows,outputs,weight_bytes}, \
        post.elements_per_cycle and memory.{bytes,bytes_per_cycle}";

    fn fields(&mut self) -> Vec<(String, Field<'_>)> {
        let number = |value, most| Field::Number { value, most };
        let fields = [
            ("types.float", Field::Choice(&mut self.float)),
            ("array.cores", number(&mut self.cores, 256)),
            ("array.columns", number(&mut self.columns, 256)),
            ("array.rows", number(&mut self.rows, 256)),
            ("array.outputs", number(&mut self.outputs, 4096)),
            ("array.weight_bytes", number(&mut self.weight_bytes, 1 << 24)),
            ("post.elements_per_cycle", number(&mut self.post_elements_per_cycle, 4096)),
            ("memory.bytes", number(&mut self.memory_bytes, u32::MAX)),
            ("memory.bytes_per_cycle", number(&mut self.memory_bytes_per_cycle, 1 << 16)),
        ];
        fields.map(|(key, field)| (key.to_owned(), field)).into()
    }

    fn check_together(&self) -> Result<(), HardwareError> {
        if self.channels(1) == 0 {
            let problem = format!("is {}, which holds no weight of {}", self.weight_bytes, self.float);
            return Err(HardwareError::field("array.weight_bytes", problem));
        }
        Ok(())
    }
}

impl Float {
    const ALL: [Self; 2] = [Self::F16, Self::F32];

    fn bytes(self) -> usize {
        if self == Self::F16 { 2 } else { 4 }
    }
}

impl Choice for Float {
    fn names(&self) -> Vec<String> {
        Self::ALL.map(|each| each.to_string()).into()
    }

    fn choose(&mut self, position: usize) {
        *self = Self::ALL[position];
    }
}

impl fmt::Display for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::F16 { "f16" } else { "f32" })
    }
}
