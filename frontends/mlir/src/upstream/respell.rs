//! torch-mlir leaves four ops of its own `tm_tensor` dialect among linalg's. Upstream cannot parse their own syntax,
//! so they are respelt in the generic form, line for line, as torch-mlir prints them.

use crate::syntax::OPTIONS;

const DIALECT: &str = "tm_tensor.";

/// The text with those ops in the generic form, if it has any. A line that is not as expected is left to the parser.
pub(super) fn respell(text: &str) -> Option<String> {
    if !text.contains(DIALECT) {
        return None;
    }
    // What must close the region that is open, and the indentation of the line that does.
    let mut open: Option<(String, usize)> = None;
    let mut respelt = |line: &str| {
        let indent = line.len() - line.trim_start().len();
        if let Some(operand) = line.trim_start().strip_prefix("tm_tensor.yield ") {
            let ((values, types), place) =
                (without_place(operand).0.split_once(" : ")?, without_place(operand).1);
            return Some(format!("{}\"{DIALECT}yield\"({values}) : ({types}) -> (){place}", &line[..indent]));
        }
        if let Some(types) = line.trim_start().strip_prefix("} -> ") {
            let (tail, _) = open.take_if(|(_, depth)| *depth == indent)?;
            return Some(format!("{}}}) {tail} {}", &line[..indent], results(types)));
        }
        let (names, op) = line.split_once(" = tm_tensor.")?;
        let (head, tail, rest) = header(op)?;
        if rest == "{" {
            open = Some((tail, indent));
            return Some(format!("{names} = {head} ({{"));
        }
        Some(format!("{names} = {head} {tail} {}", results(rest.strip_prefix("-> ")?)))
    };
    Some(text.lines().map(|line| respelt(line).unwrap_or_else(|| line.into()) + "\n").collect())
}

fn without_place(text: &str) -> (&str, &str) {
    text.split_at(text.find(" loc(").unwrap_or(text.len()))
}

fn results(types: &str) -> String {
    let (types, place) = without_place(types);
    format!("-> ({types}){place}")
}

/// Of `name options ins(…) outs(…) rest`: what goes before a region, what goes after it, and the rest.
fn header(op: &str) -> Option<(String, String, &str)> {
    let (name, mut rest) = op.split_once(' ')?;
    let (mut options, mut operands, mut types) = (Vec::new(), Vec::new(), Vec::new());
    while !matches!(rest.trim(), "{") && !rest.starts_with("->") {
        if let Some(closing) =
            [('<', '>'), ('{', '}')].iter().find(|pair| rest.starts_with(pair.0)).map(|pair| pair.1)
        {
            let (listed, after) = rest[1..].split_once(closing)?;
            options.push(listed.to_string());
            rest = after.trim_start();
            continue;
        }
        let (key, after) = rest.split_once('(')?;
        let (value, after) = after.split_once(')')?;
        match (key, value.split_once(" : ")) {
            ("ins" | "outs", Some((values, their_types))) => {
                operands.push(values);
                types.push(their_types);
            }
            _ => options.push(format!("{key} = {value}")),
        }
        rest = after.trim_start();
    }
    let tail = format!("{{{OPTIONS} = {{{}}}}} : ({})", options.join(", "), types.join(", "));
    Some((format!("\"{DIALECT}{name}\"({})", operands.join(", ")), tail, rest.trim()))
}
