//! `dnnc explore`.

mod chart;

use std::path::Path;

use dnn_run::cost::{percent, simulation_json, table};
use dnn_run::{Reply, printable};
use dnnc::{Explored, Inputs, Model, Options, Result, Simulated, Variation};
use dnnc_runtime::files::write_whole;
use indicatif::ProgressBar;
use serde_json::{Value, json};

use self::chart::Bar;

pub fn explore(
    model: Model,
    inputs: Inputs<'_>,
    options: &Options,
    variations: &[Variation],
    chart: Option<&Path>,
) -> Result<Reply> {
    let progress = ProgressBar::no_length();
    let explored = model.explore(inputs, options, variations, |done, count| {
        progress.set_length(count as u64);
        progress.set_position(done as u64);
    });
    progress.finish_and_clear();
    let explored = explored?;

    let label = |design: &Explored| {
        let settings =
            variations.iter().zip(&design.values).map(|(own, value)| format!("{}={value}", own.key));
        printable(settings.collect::<Vec<_>>().join(" "))
    };
    let bar = |design: &Explored| {
        let simulation = &design.outcome.as_ref().ok()?.simulation;
        Some(Bar { label: label(design), cycles: simulation.cycles, utilization: simulation.utilization() })
    };
    let bars: Vec<Bar> = explored.iter().filter_map(bar).collect();
    if let Some(path) = chart {
        write_whole(path, |out| out.write_all(chart::svg(&bars).as_bytes()))?;
    }

    let mut text = table(&rows(variations, &explored)) + "\n" + &chart::text(&bars);
    for design in &explored {
        text.extend(
            design.outcome.as_ref().err().map(|error| format!("{}: {}\n", label(design), printable(error))),
        );
    }
    let variants = Value::from_iter(explored.iter().map(|design| variant_json(variations, design)));
    Ok(Reply { text, json: json!({ "simulated": true, "variants": variants }) })
}

/// The speed-up is over the first design that ran. There is none where the host took over more or less of the work.
fn rows(variations: &[Variation], explored: &[Explored]) -> Vec<Vec<String>> {
    let first = explored.iter().find_map(|design| design.outcome.as_ref().ok()).expect("some design has run");
    let headings = ["cycles (simulated)", "utilization", "speed-up", "host kernels"].map(String::from);
    let mut rows = vec![variations.iter().map(|own| printable(&own.key)).chain(headings).collect()];
    for Explored { values, outcome, .. } in explored {
        let cells = match outcome {
            Ok(Simulated { simulation, host_kernels, .. }) => [
                simulation.cycles.to_string(),
                percent(simulation.utilization()),
                match *host_kernels == first.host_kernels && simulation.cycles > 0 {
                    true => format!("{:.2}", first.simulation.cycles as f64 / simulation.cycles as f64),
                    false => "-".into(),
                },
                host_kernels.to_string(),
            ],
            Err(_) => ["refused", "-", "-", "-"].map(String::from),
        };
        rows.push(values.iter().map(printable).chain(cells).collect());
    }
    rows
}

fn variant_json(variations: &[Variation], Explored { values, outcome, .. }: &Explored) -> Value {
    let mut json = match outcome {
        Ok(simulated) => {
            let mut json = simulation_json(&simulated.simulation);
            json["host_kernels"] = simulated.host_kernels.into();
            json
        }
        Err(error) => json!({ "error": error.to_string() }),
    };
    json["settings"] =
        Value::from_iter(variations.iter().zip(values).map(|(own, value)| (&*own.key, &**value)));
    json
}
