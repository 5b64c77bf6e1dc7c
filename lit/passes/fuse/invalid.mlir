// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1' --verify-diagnostics

// The error names the op that has no kernel, and not those that only need its result.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'tensor.scan' cannot run on this target}}
  %0 = tensor.scan %x {combiner = "add", axis = 0}
  %1 = graph.relu %0
  func.return %1
}
