// RUN: dnn-opt %s --cse | FileCheck %s

// CHECK-LABEL: @chains
// CHECK-NEXT: %0 = scalar.exp %arg0 : f32 loc(fused["a", "c", "e"])
// CHECK-NEXT: %1 = scalar.neg %0 : f32 loc(fused["b", "d"])
// CHECK-NEXT: func.return %1, %1, %0
func.func @chains(%x: f32) -> (f32, f32, f32) {
  %a = scalar.exp %x loc("a")
  %b = scalar.neg %a loc("b")
  %c = scalar.exp %x loc("c")
  %d = scalar.neg %c loc("d")
  %e = scalar.exp %x loc("e")
  func.return %b, %d, %e
}

// Attributes, result types and the order of operands all count.
// CHECK-LABEL: @different
// CHECK: func.return %0, %1, %2, %3, %4, %5
func.func @different(%x: f32, %y: f32) -> (f32, f32, i64, index, f32, f32) {
  %0 = scalar.constant {value = 0.0 : f32} : f32
  %1 = scalar.constant {value = -0.0 : f32} : f32
  %2 = scalar.constant {value = 1} : i64
  %3 = scalar.constant {value = 1} : index
  %4 = scalar.sub %x, %y
  %5 = scalar.sub %y, %x
  func.return %0, %1, %2, %3, %4, %5
}

// CHECK-LABEL: @memory
// CHECK-COUNT-2: loop.alloc
// CHECK-COUNT-2: loop.load
// CHECK-COUNT-2: loop.store
// CHECK-COUNT-2: loop.for
func.func @memory(%i: index, %x: f32) {
  %m = loop.alloc : memref<4xf32>
  %n = loop.alloc : memref<4xf32>
  %a = loop.load %m, %i
  %b = loop.load %m, %i
  loop.store %m, %i, %x
  loop.store %m, %i, %x
  %c = loop.for %i, %i, %x (%j: index, %last: f32) {
    %next = loop.load %m, %j
    loop.yield %next
  }
  %d = loop.for %i, %i, %x (%j: index, %last: f32) {
    %next = loop.load %m, %j
    loop.yield %next
  }
  func.return
}

// A region may reuse what is around it, but nothing outside a region reuses what is in it.
// CHECK-LABEL: @scopes
// CHECK-NEXT: %0 = scalar.exp %arg1
// CHECK-NEXT: %1, %2 = loop.if
// CHECK-NEXT:   %3 = scalar.neg %arg1
// CHECK-NEXT:   loop.yield %0, %3
// CHECK-NEXT: } {
// CHECK-NEXT:   %4 = scalar.neg %arg1
// CHECK-NEXT:   loop.yield %4, %4
// CHECK-NEXT: }
// CHECK-NEXT: %5 = scalar.neg %arg1
func.func @scopes(%c: i1, %x: f32) -> f32 {
  %outer = scalar.exp %x
  %r:2 = loop.if %c : f32, f32 {
    %a = scalar.exp %x
    %b = scalar.neg %x
    loop.yield %a, %b
  } {
    %b = scalar.neg %x
    loop.yield %b, %b
  }
  %after = scalar.neg %x
  func.return %after
}

// CHECK-LABEL: @isolation
// CHECK-NEXT: %0 = graph.constant
// CHECK-NEXT: %1 = tensor.kernel
// CHECK-NEXT:   %2 = graph.constant
// CHECK-NEXT:   tensor.yield %2
func.func @isolation() -> (tensor<2xf32>, tensor<2xf32>) {
  %a = graph.constant {value = dense<1.0> : tensor<2xf32>}
  %b = tensor.kernel {info = #tensor.info<name = "k">} : tensor<2xf32> {
    %c = graph.constant {value = dense<1.0> : tensor<2xf32>}
    tensor.yield %c
  }
  func.return %a, %b
}

// Ops with regions merge if they hold the same code.
// CHECK-LABEL: @regions
// CHECK-NEXT: %0 = loop.for
// CHECK-NEXT:   scalar.sub %arg3, %arg1 : f32 loc(fused["first", "second"])
// CHECK:      %2 = loop.for
// CHECK-NEXT:   scalar.sub %arg1, %arg5
// CHECK:      func.return %0, %0, %2
func.func @regions(%n: index, %x: f32) -> (f32, f32, f32) {
  %a = loop.for %n, %n, %x (%i: index, %s: f32) {
    %t = scalar.sub %s, %x loc("first")
    loop.yield %t
  }
  %b = loop.for %n, %n, %x (%i: index, %s: f32) {
    %t = scalar.sub %s, %x loc("second")
    loop.yield %t
  }
  %c = loop.for %n, %n, %x (%i: index, %s: f32) {
    %t = scalar.sub %x, %s
    loop.yield %t
  }
  func.return %a, %b, %c
}
