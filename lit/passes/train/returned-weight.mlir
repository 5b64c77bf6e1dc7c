// RUN: dnn-opt %s --autodiff=weights=input1 --lay-out-weights=cpu=x86-64-v3 | FileCheck %s

// A result that is the weight itself keeps its shape and its order.
// CHECK: -> (tensor<2x32x4x4xf32>, tensor<32x8x3x3xf32>, tensor<2x3x3x8x16xf32>)
func.func @main(%x: tensor<2x8x6x6xf32>, %w: tensor<32x8x3x3xf32>) -> (tensor<2x32x4x4xf32>, tensor<32x8x3x3xf32>) {
  %0 = graph.conv %x, %w
  func.return %0, %w
}
