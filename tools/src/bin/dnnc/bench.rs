//! `dnnc bench`.

use std::time::Duration;

use dnnc::{Bench, Inputs, Model, Options, Result, Session};
use serde_json::json;

use crate::{Reply, cost, note, printable};

pub fn bench(model: Model, inputs: Inputs<'_>, options: &Options, bench: Bench) -> Result<Reply> {
    let timing = Session::for_inputs(model, inputs, options)?.bench(inputs, bench)?;
    note(&timing.conversions);
    let (median, fastest, compile) = (ms(timing.median), ms(timing.fastest), ms(timing.compile));
    let mut text = format!(
        "median {median:.4} ms, fastest {fastest:.4} ms, of {} runs; compiled in {compile:.0} ms\n",
        timing.runs
    );
    let mut json =
        json!({ "median_ms": median, "min_ms": fastest, "runs": timing.runs, "compile_ms": compile });
    if let Some(transfer) = timing.transfer.map(ms) {
        text += &format!("copies to and from the device take {transfer:.4} ms more\n");
        json["transfer_ms"] = transfer.into();
    }
    if bench.kernels {
        let total: f64 = timing.kernels.iter().map(|kernel| ms(kernel.median)).sum();
        for kernel in &timing.kernels {
            let time = ms(kernel.median);
            text += &format!("{time:10.4} ms {:5.1}%  {}\n", 100.0 * time / total, printable(&kernel.name));
        }
        let kernels = timing.kernels.iter();
        json["kernels"] =
            kernels.map(|kernel| json!({ "name": kernel.name, "median_ms": ms(kernel.median) })).collect();
    }
    let mut reply = Reply { text, json };
    reply.append(cost::reply(&timing.report));
    Ok(reply)
}

pub fn ms(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
