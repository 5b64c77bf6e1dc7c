// RUN: dnn-opt %s --split-input-file --pass-pipeline='fold-constants,select-instructions{target=sparse-train},canonicalize' | FileCheck %s

// One instruction gives the output, the mask and the positions.
// CHECK-LABEL: func.func @main
// CHECK:      %[[MASK:.*]], %[[POSITIONS:.*]], %[[Y:.*]] = sparse_train.forward
// CHECK-SAME: relu
// CHECK-NEXT: func.return %[[Y]], %[[MASK]], %[[POSITIONS]]
func.func @main(%x: tensor<1x2x6x6xf32>, %w: tensor<4x2x3x3xf32>) -> (tensor<1x4x2x2xf32>, tensor<1x4x4x4xi1>, tensor<1x4x2x2xui8>) {
  %zero = graph.constant {value = dense<0.0> : tensor<f32>}
  %0 = graph.conv %x, %w
  %1 = graph.relu %0
  %mask = graph.lt %zero, %1
  %2 = graph.pool %1 {combiner = "max", sizes = [2, 2], strides = [2, 2]}
  %positions = graph.pool_positions %1, %2 {window = #graph.window<sizes = [2, 2], strides = [2, 2]>}
  func.return %2, %mask, %positions
}

// -----

// A chain hides no value that is needed outside it.
// CHECK-LABEL: func.func @main
// CHECK:     sparse_train.forward
// CHECK-NOT: sparse_train
// CHECK:     graph.relu
// CHECK-NOT: sparse_train
func.func @main(%x: tensor<1x2x6x6xf32>, %w: tensor<4x2x3x3xf32>) -> (tensor<1x4x4x4xf32>, tensor<1x4x4x4xf32>) {
  %0 = graph.conv %x, %w
  %1 = graph.relu %0
  func.return %0, %1
}

// -----

// Nor does it close a cycle: the labels are made of the logits.
// CHECK-LABEL: func.func @main
// CHECK:     sparse_train.forward
// CHECK-NOT: sparse_train
// CHECK:     graph.cross_entropy
// CHECK-NOT: sparse_train
func.func @main(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>) -> tensor<1xf32> {
  %two = graph.constant {value = dense<2.0> : tensor<f32>}
  %0 = graph.matmul %x, %w
  %1 = graph.arg_reduce %0 {combiner = "max", axis = 1}
  %labels = graph.reshape %1 {shape = [2]}
  %2 = graph.cross_entropy %0, %labels {axis = 1}
  %3 = graph.reduce %2 {combiner = "add", axes = [0]}
  %4 = graph.div %3, %two
  func.return %4
}

// -----

// Either convolution could take the sum, and each runs once.
// CHECK-LABEL: func.func @main
// CHECK:      sparse_train.forward
// CHECK-NEXT: sparse_train.forward
// CHECK-SAME: residual
// CHECK-NEXT: func.return
func.func @main(%x: tensor<1x2x6x6xf32>, %a: tensor<4x2x3x3xf32>, %b: tensor<4x2x3x3xf32>) -> tensor<1x4x4x4xf32> {
  %0 = graph.conv %x, %a
  %1 = graph.conv %x, %b
  %2 = graph.add %0, %1
  %3 = graph.relu %2
  func.return %3
}
