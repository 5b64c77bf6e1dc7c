// RUN: dnn-opt %s --host='cpu=x86-64-v3 threads=1' | FileCheck %s
// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1' --lower-kernels --cse | grep tensor.generic | count 2

// The copies of the two parts are equal ops, but each writes its own half, so cse must not merge them.
// CHECK-COUNT-2: loop.store
func.func @main(%x: tensor<4xf32>) -> tensor<8xf32> {
  %0 = graph.concat %x, %x {axis = 0}
  func.return %0
}
