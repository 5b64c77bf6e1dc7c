// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1' | FileCheck %s

// The input is as large as a tensor can be, so Winograd's transform of it is no candidate.
// CHECK: #tensor.info<name = "conv_{{[0-9]+}}", reason
func.func @main(%x: tensor<1x16x262144x262144xf32>) -> tensor<1x16x262144x262144xf32> {
  %w = graph.seeded {seed = 0, of = tensor<16x16x3x3xf32>}
  %y = graph.conv %x, %w {pads = [1, 1, 1, 1]}
  func.return %y
}
