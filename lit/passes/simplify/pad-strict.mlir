// RUN: dnn-opt %s --simplify=strict-math | FileCheck %s

// A zero that is really there makes NaN of an infinite weight. A convolution's own padding is left out.
// CHECK: graph.pad
func.func @main(%x: tensor<1x1x4xf32>, %w: tensor<1x1x2xf32>) -> tensor<1x1x4xf32> {
  %0 = graph.pad %x {low = [0, 0, 1], high = [0, 0, 0], value = 0.0 : f32}
  %1 = graph.conv %0, %w
  func.return %1
}
