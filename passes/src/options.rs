//! The groups of options that passes share. Each is declared once, and a pass embeds those that it needs.

use dnnc_ir::{define_enum, define_options};

define_options! {
    /// What the user has said about the hardware.
    pub struct TargetOptions {
        /// An LLVM CPU name; by default this machine's.
        cpu: Option<String> = None,
        /// How many threads to schedule for; by default, the cores that this process may use.
        threads: Option<usize> = None,
        /// A file of results from `dnnc tune`, to follow.
        ///
        /// The shared passes see to that, so a backend need not.
        tuning: Option<String> = None,
        /// Which device to use, for a target that has several.
        device: Option<String> = None,
        /// An accelerator's hardware description: a file, or a preset's name.
        device_config: Option<String> = None,
        /// Which simulator runs an accelerator's code: s0 (the default) or sc.
        ///
        /// It has no say in the code.
        sim: Option<Simulator> = None,
    }
}

define_enum! {
    /// What stands in for an accelerator.
    pub enum Simulator {
        /// It gives results, and checks that the program is sound.
        Functional = "s0",
        /// It also counts cycles.
        Cycle = "sc",
    }
}

define_enum! {
    /// Those of the [`TargetOptions`] that only some targets have a use for.
    pub enum HardwareOption {
        /// [`TargetOptions::cpu`].
        Cpu = "cpu",
        /// [`TargetOptions::device`].
        Device = "device",
        /// [`TargetOptions::device_config`].
        DeviceConfig = "device-config",
        /// [`TargetOptions::sim`].
        Sim = "sim",
    }
}

impl TargetOptions {
    /// Whether an option has been given.
    pub fn has(&self, option: HardwareOption) -> bool {
        match option {
            HardwareOption::Cpu => self.cpu.is_some(),
            HardwareOption::Device => self.device.is_some(),
            HardwareOption::DeviceConfig => self.device_config.is_some(),
            HardwareOption::Sim => self.sim.is_some(),
        }
    }

    /// The options for the host, where it runs what a device does not.
    pub fn for_host(&self) -> Self {
        Self { cpu: self.cpu.clone(), threads: self.threads, tuning: self.tuning.clone(), ..Self::default() }
    }
}

define_options! {
    /// Which rewrites the user wants.
    pub struct RuleOptions {
        /// Whether to apply the optional rewrite rules. Without them, each op is a kernel.
        optimize: bool = true,
        /// Rules to leave out.
        disable_rule: Vec<String> = Vec::new(),
        /// Leaves out the rules that change rounding by more than reordering a sum does.
        strict_math: bool = false,
    }
}
