// RUN: dnn-opt %s --select-instructions='target=sparse-train' --canonicalize | FileCheck %s --check-prefix=DEFAULT
// RUN: dnn-opt %s --select-instructions='target=sparse-train strict-math' --canonicalize | FileCheck %s

// The array skips zeros, so it would lose the NaN that one makes with an infinite weight. Only a constant is known
// to have none.
// DEFAULT-COUNT-2: sparse_train.forward
// DEFAULT-NEXT:    func.return
// CHECK:      %[[FIXED:.*]] = sparse_train.forward
// CHECK:      %[[NORM:.*]] = graph.batch_norm %[[FIXED]]
// CHECK-NEXT: graph.matmul %[[NORM]]
// CHECK-NEXT: func.return
func.func @main(%x: tensor<2x3xf32>, %given: tensor<4x5xf32>) -> tensor<2x5xf32> {
  %fixed = graph.constant {value = dense<0.5> : tensor<3x4xf32>}
  %ones = graph.constant {value = dense<1.0> : tensor<4xf32>}
  %0 = graph.matmul %x, %fixed
  %1 = graph.batch_norm %0, %ones, %ones, %ones, %ones {epsilon = 0.25}
  %2 = graph.matmul %1, %given
  func.return %2
}
