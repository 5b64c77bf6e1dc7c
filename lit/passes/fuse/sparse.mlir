// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1 sparse=2x2' | FileCheck %s --check-prefix=FUSED
// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1 sparse=2x2' --lower-kernels --fold-constants | dnn-opt | FileCheck %s
// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1 sparse=2x2 sparsity-threshold=0.9' | FileCheck %s --check-prefix=DENSE

// The transpose stays in the constant's expression, and the blocks overhang both sides of the matrix.
// FUSED:      tensor.compress {{.*}} {format = #tensor.bsr<axis = 1, block = "2x2", stored = 2>}
// FUSED:      tensor.kernel {{.*}} algorithm = "sparse", format = "bsr 2x2", reason = "80% zeros, 2 blocks stored as asked
// FUSED-NEXT:   graph.matmul
// FUSED-NEXT:   graph.relu

// CHECK-DAG: dense<[0, 1, 1, 2]> : tensor<4xi32>
// CHECK-DAG: dense<[1, 0]> : tensor<2xui16>
// CHECK-DAG: dense<{{\[\[\[}}1.0, 0.0], [0.0, 0.0]], {{\[\[}}2.0, 3.0], [0.0, 0.0]]]> : tensor<2x2x2xf32>
// CHECK:     parallel = [1, 4, 3, 2], reduced = [2, 2], {{.*}}bounds = [2, 3]
// CHECK:       tensor.extract

// DENSE-NOT: bsr
func.func @main(%x: tensor<4x3xf32>) -> tensor<4x5xf32> {
  %w = graph.constant {value = dense<[[0.0, 0.0, 1.0], [0.0, 0.0, 0.0], [0.0, -0.0, 0.0], [0.0, 0.0, 0.0], [2.0, 3.0, 0.0]]> : tensor<5x3xf32>}
  %t = graph.transpose %w {order = [1, 0]}
  %p = graph.matmul %x, %t
  %y = graph.relu %p
  func.return %y
}
