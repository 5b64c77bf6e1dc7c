// RUN: dnn-opt %s --autodiff --split-input-file --verify-diagnostics | FileCheck %s

// The backward pass reads a mask and positions, and neither activation.
// CHECK:     %[[RELU:.*]] = graph.relu
// CHECK:     graph.save {{.*}} : tensor<1x2x4x4xi1>
// CHECK:     graph.pool_positions %[[RELU]]
// CHECK:     graph.save {{.*}} : tensor<1x2x2x2xui8>
// CHECK-NOT: %[[RELU]]{{[ ,]}}
// CHECK:     func.return
func.func @main(%x: tensor<1x2x4x4xf32>) -> tensor<1x2x2x2xf32> {
  %0 = graph.relu %x
  %1 = graph.pool %0 {combiner = "max", sizes = [2, 2], strides = [2, 2]}
  func.return %1
}

// -----

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{has no gradient, and the loss depends on 'input0' only through such ops}}
  %0 = graph.floor %x
  func.return %0
}

// -----

// A bound that is defined after the activation moves ahead of its mask.
// CHECK:       func.func @main
// CHECK:       graph.constant
// CHECK:       graph.neg
// CHECK:       graph.save
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = graph.neg %x
  %six = graph.constant {value = dense<6.0> : tensor<f32>}
  %1 = graph.min %0, %six
  func.return %1
}

// -----

// An activation may be one of several results.
// CHECK:       func.call
// CHECK:       graph.max
func.func @pair() -> (tensor<3xf32>, tensor<3xf32>) {
  %0 = graph.seeded {seed = 1, of = tensor<3xf32>}
  func.return %0, %0
}

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %bounds:2 = func.call {callee = "pair"} : tensor<3xf32>, tensor<3xf32>
  %0 = graph.max %x, %bounds#1
  func.return %0
}
