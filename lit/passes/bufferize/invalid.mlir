// RUN: dnn-opt %s --bufferize --split-input-file --verify-diagnostics

func.func @not_fused(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{is in no kernel; run 'fuse' and 'fold-constants' first}}
  %0 = graph.relu %x
  func.return %0
}

// -----

func.func @not_scheduled(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{holds an op with no schedule; run 'schedule' first}}
  %y = tensor.kernel %x {info = #tensor.info<name = "k">} : tensor<4xf32> (%kx: tensor<4xf32>) {
    %0 = tensor.generic %kx {parallel = [4], reads = [affine_map<(i) -> (i)>]} : tensor<4xf32> (%e: f32) {
      %n = scalar.neg %e
      tensor.yield %n
    }
    tensor.yield %0
  }
  func.return %y
}

// -----

func.func @reversed_pieces(%x: tensor<16xf32>) -> tensor<16xf32> {
  // expected-error @+1 {{cannot share the loop over d0: a later op needs other pieces of it}}
  %y = tensor.kernel %x {info = #tensor.info<name = "k">} : tensor<16xf32> (%kx: tensor<16xf32>) {
    %t = tensor.generic %kx {parallel = [16], reads = [affine_map<(i) -> (i)>], stored, schedule = "shared d0/4, for d0"} : tensor<16xf32> (%e: f32) {
      %n = scalar.neg %e
      tensor.yield %n
    }
    %0 = tensor.generic %t {parallel = [16], reads = [affine_map<(i) -> (15 - i)>], schedule = "shared d0/4, for d0"} : tensor<16xf32> (%e: f32) {
      %n = scalar.neg %e
      tensor.yield %n
    }
    tensor.yield %0
  }
  func.return %y
}

// -----

func.func @narrow_result(%x: tensor<2x16xf32>) -> tensor<2xf16> {
  // expected-error @+1 {{cannot keep partial results of f32 in its result; schedule the reduction's loops together}}
  %y = tensor.kernel %x {info = #tensor.info<name = "k">} : tensor<2xf16> (%kx: tensor<2x16xf32>) {
    %0 = tensor.generic %kx {parallel = [2], reduced = [16], combiner = "add", reads = [affine_map<(i, k) -> (i, k)>],
        schedule = "for d1/4, for d0, for d1"} : tensor<2xf32> (%e: f32) {
      tensor.yield %e
    }
    %1 = tensor.generic %0 {parallel = [2], reads = [affine_map<(i) -> (i)>]} : tensor<2xf16> (%e: f32) {
      %half = scalar.cast %e {to = f16}
      tensor.yield %half
    }
    tensor.yield %1
  }
  func.return %y
}

// -----

!columns = tensor<2x2xf32, #tensor.layout<order = [1, 0]>>

func.func @encoded_output(%x: tensor<4xf32>) -> !columns {
  %0 = tensor.view %x {to = !columns}
  // expected-error @+1 {{returns a tensor that is not in row-major order}}
  func.return %0
}

// -----

func.func @joined_inputs(%x: tensor<4xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{needs a copy of operand 0, which is stored elsewhere; run 'fuse' first}}
  %0 = tensor.join %x, %x {to = tensor<8xf32>}
  func.return %0
}
