//! `--list-passes` and `--show-dialects`.

use dnnc_ir::{PassRegistry, Registry};

pub(super) fn passes(passes: &PassRegistry) -> String {
    let section = |title: &str, is_pipeline: bool| {
        let mut rows = Vec::new();
        for pass in passes.iter().filter(|pass| pass.is_pipeline == is_pipeline) {
            rows.push((format!("  {}", pass.name), &*pass.summary));
            rows.extend(pass.options.iter().map(|option| (format!("    {}", option.name()), option.summary)));
        }
        (!rows.is_empty()).then(|| format!("{title}:\n{}", columns(&rows)))
    };
    [section("Passes", false), section("Pipelines", true)]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("\n")
}

pub(super) fn dialects(registry: &Registry) -> String {
    let sections = registry.dialects().map(|dialect| {
        let rows: Vec<_> = dialect.ops().map(|op| (format!("  {}", op.name), op.summary)).collect();
        format!("{}: {}\n{}", dialect.name, dialect.summary, columns(&rows))
    });
    sections.collect::<Vec<_>>().join("\n")
}

fn columns(rows: &[(String, &str)]) -> String {
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    rows.iter().map(|(name, summary)| format!("{name:width$}  {summary}\n")).collect()
}
