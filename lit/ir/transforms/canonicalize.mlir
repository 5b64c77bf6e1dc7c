// RUN: dnn-opt %s --canonicalize | FileCheck %s
// RUN: dnn-opt %s --canonicalize='max-rewrites=1' | FileCheck %s --check-prefix=ONE
// RUN: dnn-opt %s --canonicalize='max-rewrites=0' | FileCheck %s --check-prefix=NONE

// Each rewrite makes way for the next, and leaves dead ops behind.
// CHECK-LABEL: @main
// CHECK-NEXT: func.return %arg0

// ONE-LABEL: @main
// ONE-NEXT: %0 = graph.reshape %arg0 {shape = [6]}
// ONE-NEXT: %1 = graph.reshape %0 {shape = [2, 3]}
// ONE-NEXT: func.return %1

// NONE-LABEL: @main
// NONE-NEXT: graph.reshape
// NONE-NEXT: graph.concat
// NONE-NEXT: graph.reshape
// NONE-NEXT: func.return
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %dead = graph.exp %x
  %a = graph.reshape %x {shape = [6]}
  %b = graph.concat %a {axis = 0}
  %c = graph.reshape %b {shape = [2, 3]}
  func.return %c
}
