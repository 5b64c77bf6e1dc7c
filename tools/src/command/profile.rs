//! `dnnc profile`.

use std::path::Path;
use std::time::Duration;

use clap::Args;
use dnn_run::profile::{Forms, Measuring};
use dnn_run::runner::Runners;
use dnn_run::seconds;
use dnnc::measure::profile::Settings;
use dnnc::{Inputs, Model, Options, Result};

use super::Reply;

#[derive(Args)]
pub struct Profile {
    #[command(flatten)]
    forms: Forms,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    runners: Runners,
    /// The time limit for each runner.
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = seconds, requires = "commands")]
    timeout: Duration,
}

impl Profile {
    pub fn run(&self, path: &Path, model: Model, inputs: Inputs<'_>, options: &Options) -> Result<Reply> {
        let settings = self.measuring.over(Settings::default());
        let profiles = match &self.runners.named()[..] {
            [] => vec![model.profile(inputs, options, &settings)?],
            runners => model.profile_on(runners, inputs, options, &settings, self.timeout)?,
        };
        Ok(self.forms.reply(path, &profiles)?)
    }
}
