// RUN: dnn-opt %s --fuse='cpu=x86-64-v4 threads=1' | FileCheck %s

// With a filter's gradient in it, a function keeps to one layout. Here that would leave the convolution no kernel.

// CHECK: graph.conv_gradient
// CHECK: graph.conv {{%}}
func.func @main(%x: tensor<32x5x4xf32>, %dy: tensor<32x48x3xf32>) -> tensor<48x48x2xf32> {
  %gradient = graph.conv_gradient %x, %dy {sizes = [3], offsets = [-1]}
  %weight = graph.seeded {seed = 0, of = tensor<48x5x3xf32>}
  %y = graph.conv %gradient, %weight {strides = [2], pads = [1, 2]}
  func.return %y
}
