// RUN: dnn-opt %s --lower-kernels --split-input-file --verify-diagnostics

func.func @no_lowering(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = tensor.kernel %x {info = #tensor.info<name = "k">} : tensor<4xf32> (%kx: tensor<4xf32>) {
    // expected-error @+1 {{'graph.seeded' cannot be lowered in a kernel}}
    %0 = graph.seeded {seed = 0, of = tensor<4xf32>}
    tensor.yield %0
  }
  func.return %y
}

// -----

func.func @large_constant(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = tensor.kernel %x {info = #tensor.info<name = "k">} : tensor<4xf32> (%kx: tensor<4xf32>) {
    // expected-error @+1 {{a constant in a kernel must have one element; pass a larger one as an operand}}
    %0 = graph.constant {value = dense<1.0> : tensor<4xf32>}
    tensor.yield %0
  }
  func.return %y
}

// -----

func.func @unknown_algorithm(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{has no op that the algorithm "fft" applies to}}
  %y = tensor.kernel %x {info = #tensor.info<name = "k", algorithm = "fft">} : tensor<4xf32> (%kx: tensor<4xf32>) {
    %0 = graph.relu %kx
    tensor.yield %0
  }
  func.return %y
}

// -----

func.func @shared_weight(%x: tensor<16x16x3x3xf32>) -> tensor<16x16x1x1xf32> {
  // expected-error @+1 {{needs, for "winograd F(2x2,3x3)", the weight as an operand with one use}}
  %y = tensor.kernel %x {info = #tensor.info<name = "k", algorithm = "winograd F(2x2,3x3)">} : tensor<16x16x1x1xf32> (%kx: tensor<16x16x3x3xf32>) {
    %0 = graph.conv %kx, %kx
    tensor.yield %0
  }
  func.return %y
}
