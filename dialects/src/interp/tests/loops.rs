use dnnc_ir::{Result, Tensor};

use super::{counting, floats, run};

/// Runs two tasks of a kernel from `%x`, which holds 1 to 6, to `%y`, which has two elements.
fn launch(task: &str) -> Result<Tensor> {
    launch_with("%in, %out", task)
}

fn launch_with(operands: &str, task: &str) -> Result<Tensor> {
    let text = format!(
        r#"func.func @kernel(%x: memref<6xf32>, %y: memref<2xf32>) {{
          loop.parallel {{tasks = 2}} (%t: index) {{
            %zero = scalar.constant {{value = 0}} : index
            %one = scalar.constant {{value = 1.0 : f32}} : f32
            {task}
            loop.yield
          }}
          func.return
        }}
        func.func @main(%a: tensor<6xf32>) -> tensor<2xf32> {{
          %in = loop.to_buffer %a
          %arena = loop.arena {{bytes = 32}}
          %out = loop.view %arena {{offset = 16}} : memref<2xf32>
          %overlap = loop.view %arena : memref<6xf32>
          loop.launch {operands} {{callee = "kernel", info = #tensor.info<name = "k">}}
          %r = loop.to_tensor %out {{shape = [2]}}
          func.return %r
        }}"#
    );
    run(&text, &[counting(&[6])])
}

#[test]
fn loops_carry_values_and_branch() {
    let task = "%three = scalar.constant {value = 3} : index
        %product = loop.for %zero, %three, %one (%i: index, %so_far: f32) {
          %at = loop.affine %t, %i {map = affine_map<(d0, d1) -> (d0 * 3 + d1)>}
          %element = loop.load %x, %at
          %next = scalar.mul %so_far, %element
          loop.yield %next
        }
        %first = scalar.eq %t, %zero
        %signed = loop.if %first : f32 {
          loop.yield %product
        } {
          %negated = scalar.neg %product
          loop.yield %negated
        }
        loop.store %y, %t, %signed";
    assert_eq!(launch(task), Ok(floats(&[2], &[6, -120])));
}

#[test]
fn masked_lanes_touch_no_memory() {
    let task = r#"%yes = scalar.constant {value = true} : i1
        %first = scalar.eq %t, %zero
        %mask = loop.vector %yes, %first
        %tail = loop.load %x, %t, %mask {offset = 4, lanes = 2, fill = 10.0 : f32}
        %ones = loop.splat %one {lanes = 2}
        %mixed = loop.shuffle %tail, %ones {picks = [1, 2, 0]}
        %more = scalar.add %mixed, %one
        %product = loop.reduce %more {combiner = "mul"}
        %lane = loop.lane %more {at = 0}
        %sum = scalar.add %product, %lane
        %both = loop.splat %sum {lanes = 2}
        %no = scalar.not %yes
        %only = loop.vector %yes, %no
        loop.store %y, %t, %both, %only"#;
    assert_eq!(launch(task), Ok(floats(&[2], &[7 * 2 * 6 + 7, 11 * 2 * 7 + 11])));
}

#[test]
fn what_compiled_code_would_get_away_with_is_an_error() {
    let cases = [
        ("%v = loop.load %x, %t {lanes = 6}", "'loop.load' reads element 6 of a buffer of 6"),
        ("loop.store %y, %t, %one {offset = -1}", "'loop.store' writes element -1 of a buffer of 2"),
        ("%v = loop.load %y, %t", "'loop.load' reads element 0, which was never written"),
        ("loop.store %x, %t, %one", "'loop.store' writes element 0 of a constant or an input"),
        ("loop.store %y, %zero, %one", "'loop.store' writes element 0, which another task writes"),
        (
            "loop.store %y, %t, %one\n%v = loop.load %y, %zero",
            "'loop.load' reads element 0, which another task writes",
        ),
        (
            "%first = scalar.eq %t, %zero\nloop.store %y, %t, %one, %first",
            "'loop.to_tensor' reads element 1, which was never written",
        ),
        (
            "%first = scalar.eq %t, %zero\n%v = scalar.check %t, %first {message = \"too far\"}",
            "'scalar.check' failed on the value 1: too far",
        ),
    ];
    for (task, message) in cases {
        assert_eq!(launch(task).unwrap_err().message, message);
    }
    assert_eq!(
        launch_with("%overlap, %out", "loop.store %y, %t, %one").unwrap_err().message,
        "'loop.store' writes element 0 of a buffer that overlaps another of the kernel's"
    );
}

/// Runs one group of six items, which rotate `%x` through local memory twice. `@1` and `@2` are barriers to drop.
fn rotate(dropped: &str, end: &str) -> Result<Tensor> {
    let text = format!(
        r#"func.func @kernel(%x: memref<6xf32>, %y: memref<6xf32>) {{
          loop.parallel {{tasks = 1, items = 6}} (%t: index) {{
            %shared = loop.local : memref<6xf32>
            %item = loop.item
            %two = scalar.constant {{value = 2}} : index
            %next = loop.affine %item {{map = affine_map<(d0) -> ((d0 + 1) mod 6)>}}
            %first = loop.load %x, %item
            %last = loop.for %t, {end}, %first (%i: index, %own: f32) {{
              loop.store %shared, %item, %own
              @1
              %taken = loop.load %shared, %next
              @2
              loop.yield %taken
            }}
            loop.store %y, %item, %last
            loop.yield
          }}
          func.return
        }}
        func.func @main(%a: tensor<6xf32>) -> tensor<6xf32> {{
          %in = loop.to_buffer %a
          %out = loop.alloc : memref<6xf32>
          loop.launch %in, %out {{callee = "kernel", info = #tensor.info<name = "k">}}
          %r = loop.to_tensor %out {{shape = [6]}}
          func.return %r
        }}"#
    );
    let barrier = |mark: &str| if mark == dropped { "" } else { "loop.barrier" };
    run(&text.replace("@1", barrier("@1")).replace("@2", barrier("@2")), &[counting(&[6])])
}

#[test]
fn items_exchange_values_across_barriers() {
    assert_eq!(rotate("", "%two"), Ok(floats(&[6], &[3, 4, 5, 6, 1, 2])));
}

#[test]
fn a_missing_or_divergent_barrier_is_an_error() {
    for (dropped, end, message) in [
        ("@1", "%two", "reads element 1, which was never written"),
        ("@2", "%two", "writes element 0, which another item reads"),
        ("", "%item", "goes another way in item 1 than in item 0"),
    ] {
        let error = rotate(dropped, end).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
