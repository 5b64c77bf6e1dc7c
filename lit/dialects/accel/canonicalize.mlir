// RUN: dnn-opt %s --canonicalize | FileCheck %s

// A task must have a loop, so one with no work stays.

// CHECK:      accel.pop
// CHECK-NEXT: accel.for
func.func @main() {
  accel.task {engine = "dma"} {
    accel.push {from = "dma", to = "unit"}
    accel.pop {from = "dma", to = "unit"}
    accel.for {steps = 4} {
      accel.yield
    }
    accel.yield
  }
  func.return
}
