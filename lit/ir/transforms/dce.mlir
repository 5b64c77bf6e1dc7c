// RUN: dnn-opt %s --dce | FileCheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: %0 = scalar.neg %arg0
// CHECK-NEXT: func.return %0
func.func @chain(%x: f32) -> f32 {
  %a = scalar.exp %x
  %live = scalar.neg %x
  %b = scalar.add %a, %live
  %c = scalar.mul %b, %b
  func.return %live
}

// Unused reads go; writes and calls stay, with what they use.
// CHECK-LABEL: @effects
// CHECK-NEXT: %0 = loop.load
// CHECK-NEXT: loop.store %arg0, %arg1, %0
// CHECK-NEXT: func.call %0
// CHECK-NEXT: func.return
func.func @effects(%m: memref<4xf32>, %i: index) {
  %unused = loop.alloc : memref<4xf32>
  %a = loop.load %unused, %i
  %b = loop.load %m, %i
  loop.store %m, %i, %b
  %c = func.call %b {callee = "chain"} : f32
  func.return
}

// A loop has the effects of the ops in it, however deep.
// CHECK-LABEL: @regions
// CHECK-NEXT: loop.for
// CHECK-NEXT:   loop.for
// CHECK-NEXT:     loop.store
// CHECK-NEXT:     loop.yield
// CHECK-NEXT:   }
// CHECK-NEXT:   loop.yield
// CHECK-NEXT: }
// CHECK-NEXT: func.return
func.func @regions(%m: memref<4xf32>, %n: index, %x: f32) {
  %only_for_a_dead_loop = scalar.neg %x
  %sum = loop.for %n, %n, %x (%i: index, %partial: f32) {
    %a = loop.load %m, %i
    %b = scalar.fma %a, %only_for_a_dead_loop, %partial
    loop.yield %b
  }
  loop.for %n, %n (%i: index) {
    loop.for %n, %n (%j: index) {
      %dead = scalar.add %i, %j
      loop.store %m, %j, %x
      loop.yield
    }
    loop.yield
  }
  func.return
}
