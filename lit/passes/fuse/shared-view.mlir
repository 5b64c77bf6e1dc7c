// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1' | FileCheck %s

// A candidate takes in the view for the sum before it takes in the prologue, which must still come after the view.
// CHECK: graph.matmul
// CHECK: graph.add
func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %view = graph.transpose %x {order = [1, 0]}
  %prologue = graph.relu %view
  %product = graph.matmul %prologue, %x
  %sum = graph.add %product, %view
  func.return %sum
}
