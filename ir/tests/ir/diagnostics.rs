//! Diagnostics as they are shown.

use dnnc_ir::text::{Source, parse, render};
use dnnc_ir::{Diagnostic, Location};
use insta::assert_snapshot;

fn rendered(text: &str) -> String {
    let source = Source::new("model.mlir", text);
    render(&parse(&source, &crate::registry()).unwrap_err(), Some(&source))
}

#[test]
fn a_syntax_error_points_at_its_token() {
    assert_snapshot!(rendered("func.func @f(%x: tensor<?xf32>) {}"));
}

#[test]
fn a_note_has_its_own_line() {
    assert_snapshot!(rendered("func.func @f() { func.return }\r\nfunc.func @f() { func.return }\r\n"));
}

#[test]
fn a_verifier_error_names_the_nodes() {
    assert_snapshot!(rendered("func.func @f() -> f32 {\n  func.return loc(fused[\"conv1\", \"relu1\"])\n}"));
}

#[test]
fn the_caret_follows_tabs_and_multibyte_characters() {
    assert_snapshot!(rendered("\u{feff}\t#a = [\"größe\",\t?]"));
}

#[test]
fn a_long_line_is_cut() {
    let numbers = "1, ".repeat(1000);
    assert_snapshot!(rendered(&format!("#a = [{numbers}?, {numbers}]")));
}

#[test]
fn the_end_of_the_text_is_after_the_last_token() {
    assert_snapshot!(rendered("func.func @f() {\n\n// nothing\n"));
}

#[test]
fn a_node_needs_no_source() {
    let error = Diagnostic::new(&Location::node("conv\u{1b}1"), "cannot be compiled");
    assert_snapshot!(render(&error.with_note(&Location::Unknown, "some advice"), None));
}
