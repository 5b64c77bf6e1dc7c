//! `dnnc tune`.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use dnn_run::{console, ms, runner};
use dnnc::measure::runner::Runner;
use dnnc::tune::{self, Dropped, Outcome, Tune};
use dnnc::{Inputs, Model, Options, Result};
use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use serde_json::{Value, json};

use super::Reply;

/// What a tune may use up.
pub struct Limits {
    /// When the command began. Reading the model counts too.
    pub start: Instant,
    pub duration: Duration,
    pub trials: Option<usize>,
}

pub fn tune(
    model: Model,
    inputs: Inputs<'_>,
    options: &Options,
    limits: Limits,
    runners: Vec<Runner>,
) -> Result<Reply> {
    let left = limits.duration.saturating_sub(limits.start.elapsed());
    let mut tune = Tune::new(left, runners);
    tune.trials = limits.trials;
    let bar = progress_bar(left);
    let outcome = model.tune(inputs, options, &tune, |trials| {
        bar.set_message(format!("{trials} trials"));
        ControlFlow::Continue(())
    });
    bar.finish_and_clear();
    let outcome = outcome?;
    runner::warn_of_lost(&outcome.lost_runners);

    let (before, after, trials, kept) = (ms(outcome.before), ms(outcome.after), outcome.trials, outcome.kept);
    let Dropped { wrong, crashed, hung, .. } = outcome.dropped;
    let mut text = match (kept, trials) {
        (0, 0) => format!("{before:.4} ms; there was nothing to try, or no time for it\n"),
        (0, _) => format!("{before:.4} ms; no clear gain in {trials} trials, so nothing changes\n"),
        _ => format!(
            "{before:.4} ms before, {after:.4} ms after ({:.2}x); {trials} trials; kept results for {kept} kernel(s)\n",
            before / after
        ),
    };
    if wrong + crashed + hung > 0 {
        text += &format!("dropped: {wrong} wrong, {crashed} crashed, {hung} hung\n");
    }
    Ok(Reply { text, json: tune_json(&outcome) })
}

/// What `dnnc tune --json` prints.
pub fn tune_json(outcome: &Outcome) -> Value {
    let Dropped { refused, wrong, crashed, hung, .. } = outcome.dropped;
    json!({
        "before_ms": ms(outcome.before),
        "after_ms": ms(outcome.after),
        "trials": outcome.trials,
        "kept": outcome.kept,
        "dropped": { "refused": refused, "wrong": wrong, "crashed": crashed, "hung": hung },
        "hardware": outcome.hardware,
        "lost_runners": outcome.lost_runners,
    })
}

/// A bar that follows the clock. It draws nothing unless standard error is a terminal.
fn progress_bar(duration: Duration) -> ProgressBar {
    const WIDTH: usize = 30;
    let clock = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let done = (state.elapsed().div_duration_f64(duration).min(1.0) * WIDTH as f64) as usize;
        let _ = write!(
            out,
            "[{:WIDTH$}] {}/{:.0} s",
            "=".repeat(done),
            state.elapsed().as_secs(),
            duration.as_secs_f64()
        );
    };
    let style = ProgressStyle::with_template("tuning {clock} {msg}").expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style.with_key("clock", clock)).with_message("compiling");
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(500));
    }
    bar
}

/// Adds the user's tuning file. Only `tune` needs it, so the other commands go on without one that is unusable.
pub fn with_user_file(options: Options, is_needed: bool) -> Options {
    let Some(file) = tune::user_file() else { return options };
    match tune::check(&file) {
        Err(error) if !is_needed => {
            console::err(&format!("warning: compiling without tuning results: {error}\n"));
            options
        }
        _ => options.tuning(file),
    }
}
