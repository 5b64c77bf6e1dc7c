//! Draws a memory plan: addresses against time.

use std::path::Path;

use dnnc_runtime::files::write_whole;

use super::Report;
use crate::Result;

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 480.0;
/// The room for labels on each side of the plot.
const MARGIN: f64 = 72.0;
/// The number of steps between the labels of an axis.
const TICKS: usize = 4;

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace(char::is_control, " ")
}

impl Report {
    /// Writes the memory plan as an SVG image, with a rectangle for each of [`Report::buffers`].
    pub fn save_plan(&self, path: impl AsRef<Path>) -> Result {
        Ok(write_whole(path, |out| out.write_all(self.plan_svg().as_bytes()))?)
    }

    fn plan_svg(&self) -> String {
        let (kernels, arena) = (self.kernels.len().max(1), self.arena_bytes.max(1));
        let across = |count: usize| WIDTH * count as f64 / kernels as f64;
        let up = |bytes: usize| HEIGHT * bytes as f64 / arena as f64;
        let (unit, per_unit) = if arena < 1 << 20 { ("KiB", 1024.0) } else { ("MiB", 1024.0 * 1024.0) };
        let size = |bytes: usize| format!("{:.2} {unit}", bytes as f64 / per_unit);
        let text = |x: f64, y: f64, anchor: &str, text: &str| {
            format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
        };

        let frame = format!(r#"-{MARGIN} -{MARGIN} {} {}"#, WIDTH + 2.0 * MARGIN, HEIGHT + 2.0 * MARGIN);
        let heading = format!(
            "Arena of {}, for at most {} alive at once",
            size(self.arena_bytes),
            size(self.live_bytes)
        );
        let mut lines = vec![
            format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="{frame}" font-family="sans-serif" font-size="12" style="background:white">"#
            ),
            format!(r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="gray"/>"#),
            text(WIDTH / 2.0, -20.0, "middle", &heading),
            text(WIDTH / 2.0, HEIGHT + 40.0, "middle", "kernel"),
        ];
        for tick in 0..=TICKS {
            let (kernel, bytes) = (kernels * tick / TICKS, arena * tick / TICKS);
            lines.push(text(across(kernel), HEIGHT + 18.0, "middle", &kernel.to_string()));
            lines.push(text(-6.0, HEIGHT - up(bytes) + 4.0, "end", &size(bytes)));
        }
        for (number, buffer) in self.buffers.iter().enumerate() {
            let maker = self
                .kernels
                .get(buffer.first)
                .map(|kernel| format!("{}: {}", kernel.name, kernel.nodes.join(", ")));
            lines.push(format!(
                r#"<rect x="{:.2}" y="{:.2}" width="{:.2}" height="{:.2}" fill="hsl({},60%,65%)"><title>{} from {}</title></rect>"#,
                across(buffer.first),
                HEIGHT - up(buffer.offset + buffer.bytes),
                across(buffer.last + 1 - buffer.first),
                up(buffer.bytes),
                // Steps of the golden angle keep neighbours apart in hue.
                number * 137 % 360,
                size(buffer.bytes),
                escaped(&maker.unwrap_or_default()),
            ));
        }
        lines.join("\n") + "\n</svg>\n"
    }
}
