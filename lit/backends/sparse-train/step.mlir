// DEFINE: %{step} = add-loss,autodiff{weights=a,b},canonicalize,cse,prune-gradients{rate=0.9},fold-constants,select-instructions{target=sparse-train},canonicalize,sparse-train-scale-loss,sparse-train-add-updates
// RUN: dnn-opt %s --pass-pipeline='%{step},sparse-train' -o %t && FileCheck %s --check-prefixes=CHECK,IMMEDIATE < %t
// RUN: dnn-opt %s --pass-pipeline='%{step},sparse-train{updates=normal}' | FileCheck %s --check-prefixes=CHECK,NORMAL
// RUN: dnn-opt %t --mlir-print-op-generic | dnn-opt --pass-pipeline=sparse-train | diff - %t

// The mask of 4 × 16 elements takes 8 bytes, and the activation is f16.
// CHECK:     loop.arena
// CHECK:     memref<8xui8>
// CHECK:     memref<64xf16>
// CHECK:     algorithm = "forward: linear relu"
// CHECK:     algorithm = "forward: linear softmax cross-entropy"
// CHECK-DAG: name = "second:weight-gradient"
// CHECK-DAG: algorithm = "backward: linear relu prune"
// IMMEDIATE: name = "second:update"
// CHECK:     name = "first:weight-gradient"
// NORMAL:    name = "second:update"
// CHECK:     name = "first:update"
func.func @main(%x: tensor<4x8xf32>, %a: tensor<8x16xf32>, %b: tensor<16x3xf32>) -> tensor<4x3xf32> attributes {input_names = ["x", "a", "b"], output_names = ["y"]} {
  %0 = graph.matmul %x, %a loc("first")
  %1 = graph.relu %0 loc("relu")
  %2 = graph.matmul %1, %b loc("second")
  func.return %2
}
