// RUN: dnn-opt %s --split-input-file --verify-diagnostics --fold-constants

func.func @axis(%w: tensor<4x4xf32>) {
  // expected-error @+1 {{cannot be on axis 2}}
  %s = tensor.compress %w {format = #tensor.bsr<axis = 2, block = "2x2", stored = 1>}
  func.return
}

// -----

func.func @too_many(%w: tensor<4x4xf32>) {
  // expected-error @+1 {{2 by 2 blocks cannot store 5}}
  %s = tensor.compress %w {format = #tensor.bsr<axis = 0, block = "2x2", stored = 5>}
  func.return
}

// -----

func.func @miscounted() -> tensor<3xi32> {
  %w = graph.constant {value = dense<1.0> : tensor<4x4xf32>}
  %s = tensor.compress %w {format = #tensor.bsr<axis = 0, block = "2x2", stored = 1>}
  // expected-error @+1 {{finds 4 blocks with a non-zero, but the type says 1}}
  %p = tensor.component %s {array = "positions"}
  func.return %p
}

// -----

func.func @dense(%w: tensor<4x4xf32>) {
  // expected-error @+1 {{needs a sparse tensor}}
  %p = tensor.component %w {array = "blocks"}
  func.return
}

// -----

func.func @float_bounds(%p: tensor<5xf32>, %x: f32) {
  // expected-error @+1 {{needs two operands of i32 or i64 as its bounds}}
  %0 = tensor.generic %p, %p {parallel = [4, 8], reduced = [9], combiner = "add",
      reads = [affine_map<(d0, d1, d2) -> (d0)>, affine_map<(d0, d1, d2) -> (d0 + 1)>],
      bounds = [0, 1]} : tensor<4x8xf32> (%start: f32, %end: f32) { tensor.yield %x }
  func.return
}

// -----

func.func @unrolled(%p: tensor<5xi32>, %x: f32) {
  // expected-error @+1 {{'unroll d2' must be 'for d2'}}
  %0 = tensor.generic %p, %p {parallel = [4, 8], reduced = [9], combiner = "add",
      reads = [affine_map<(d0, d1, d2) -> (d0)>, affine_map<(d0, d1, d2) -> (d0 + 1)>],
      bounds = [0, 1], schedule = "for d0, for d1, unroll d2"} : tensor<4x8xf32> (%start: i32, %end: i32) { tensor.yield %x }
  func.return
}

// -----

func.func @rows_in_tile(%p: tensor<5xi32>, %x: f32) {
  // expected-error @+1 {{'unroll d0' is inside the ragged 'for d2'}}
  %0 = tensor.generic %p, %p {parallel = [4, 8], reduced = [9], combiner = "add",
      reads = [affine_map<(d0, d1, d2) -> (d0)>, affine_map<(d0, d1, d2) -> (d0 + 1)>],
      bounds = [0, 1], schedule = "for d1, for d2, unroll d0"} : tensor<4x8xf32> (%start: i32, %end: i32) { tensor.yield %x }
  func.return
}

// -----

func.func @partial_sums(%p: tensor<5xi32>, %x: f32) {
  // expected-error @+1 {{'for d1' is inside the ragged 'for d2'}}
  %0 = tensor.generic %p, %p {parallel = [4, 8], reduced = [9], combiner = "add",
      reads = [affine_map<(d0, d1, d2) -> (d0)>, affine_map<(d0, d1, d2) -> (d0 + 1)>],
      bounds = [0, 1], schedule = "for d0, for d2, for d1"} : tensor<4x8xf32> (%start: i32, %end: i32) { tensor.yield %x }
  func.return
}
