// RUN: dnn-opt %s --host='cpu=x86-64-v3 threads=1' | FileCheck %s

// A tensor has at most 32 axes, so this weight has none to spare for a block.
!matrix = tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x2x2xf32>

// CHECK: loop.launch
func.func @main(%x: !matrix) -> !matrix {
  %w = graph.seeded {seed = 0, of = !matrix}
  %y = graph.matmul %x, %w
  func.return %y
}
