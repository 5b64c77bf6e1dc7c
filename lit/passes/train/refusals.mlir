// RUN: dnn-opt %s --autodiff --split-input-file --verify-diagnostics -o /dev/null

// Through buffers, the gradient would seem to be zero.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'loop.to_buffer' has no gradient; differentiate the model before it is lowered}}
  %0 = loop.to_buffer %x
  %1 = loop.to_tensor %0 {shape = [4]}
  func.return %1
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'tensor.generic' has no gradient; differentiate the model before it is lowered}}
  %0 = tensor.generic {parallel = [4], reads = []} : tensor<4xf32> {
    %i = tensor.index {dim = 0}
    %element = tensor.extract %x, %i
    tensor.yield %element
  }
  func.return %0
}

// -----

// expected-error @+1 {{would have two results named 'gradient:input0'}}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> attributes {output_names = ["gradient:input0"]} {
  func.return %x
}
