// RUN: dnn-opt %s --schedule='cpu=x86-64-v3 threads=1' --split-input-file --verify-diagnostics

func.func @not_lowered(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = tensor.kernel %x {info = #tensor.info<name = "k">} : tensor<4xf32> (%kx: tensor<4xf32>) {
    // expected-error @+1 {{is not a structured op; run 'lower-kernels' first}}
    %0 = graph.relu %kx
    tensor.yield %0
  }
  func.return %y
}

// -----

func.func @no_copy(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{yields an operand; run 'lower-kernels' first}}
  %y = tensor.kernel %x {info = #tensor.info<name = "k">} : tensor<4xf32> (%kx: tensor<4xf32>) {
    tensor.yield %kx
  }
  func.return %y
}

// -----

func.func @part_in_memory(%x: tensor<4xf32>) -> tensor<8xf32> {
  %y = tensor.kernel %x {info = #tensor.info<name = "k">} : tensor<8xf32> (%kx: tensor<4xf32>) {
    // expected-error @+1 {{needs each part from a 'tensor.generic' with no other use}}
    %0 = tensor.concat %kx, %kx {axis = 0}
    tensor.yield %0
  }
  func.return %y
}
