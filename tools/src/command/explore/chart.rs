//! A bar for each design's cycles, as text and as SVG.

use dnn_run::cost::percent;

/// The longest bar of text, in characters.
const TEXT_COLUMNS: f64 = 40.0;
/// The sizes of the picture's parts, in pixels.
const BAR_WIDTH: f64 = 420.0;
const ROW_HEIGHT: usize = 24;
const CHARACTER_WIDTH: usize = 8;
const NOTE_WIDTH: usize = 280;

pub struct Bar {
    pub label: String,
    pub cycles: u64,
    pub utilization: f64,
}

/// Each bar, with its length as a share of the longest.
fn scaled(bars: &[Bar]) -> impl Iterator<Item = (&Bar, f64)> {
    let most = bars.iter().map(|bar| bar.cycles).fold(1, u64::max);
    bars.iter().map(move |bar| (bar, bar.cycles as f64 / most as f64))
}

fn label_columns(bars: &[Bar]) -> usize {
    bars.iter().map(|bar| bar.label.chars().count()).max().unwrap_or(0)
}

pub fn text(bars: &[Bar]) -> String {
    let width = label_columns(bars);
    let line = |(Bar { label, cycles, .. }, share): (&Bar, f64)| {
        format!("{label:width$}  {} {cycles}\n", "█".repeat((share * TEXT_COLUMNS).ceil() as usize))
    };
    scaled(bars).map(line).collect()
}

pub fn svg(bars: &[Bar]) -> String {
    let left = (label_columns(bars) + 2) * CHARACTER_WIDTH;
    let (width, height) = (left + BAR_WIDTH as usize + NOTE_WIDTH, (bars.len() + 2) * ROW_HEIGHT);
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="monospace" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(r#"<text x="{left}" y="18" font-weight="bold">Simulated cycles (fewer is better)</text>"#),
    ];
    for (row, (Bar { label, cycles, utilization }, share)) in scaled(bars).enumerate() {
        let (top, length) = ((row + 1) * ROW_HEIGHT + 6, (share * BAR_WIDTH).ceil() as usize);
        let (baseline, after, busy) = (top + 14, left + length + CHARACTER_WIDTH, percent(*utilization));
        let label = label.replace('&', "&amp;").replace('<', "&lt;");
        lines.extend([
            format!(r#"<text x="{CHARACTER_WIDTH}" y="{baseline}">{label}</text>"#),
            format!(r#"<rect x="{left}" y="{top}" width="{length}" height="18" fill="steelblue"/>"#),
            format!(r#"<text x="{after}" y="{baseline}">{cycles}, {busy} utilization</text>"#),
        ]);
    }
    lines.join("\n") + "\n</svg>\n"
}
