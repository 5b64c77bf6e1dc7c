// RUN: %{round-trip}
// RUN: dnn-opt %s | FileCheck %s

// CHECK: accel.task {engine = "dma", macs = 32}
// CHECK: accel.alloc {memory = "main", period = 2, copies = 2, address = 64} : memref<16xi8>
// CHECK: accel.for {steps = 4, pipelined = true}
// CHECK: accel.dma {{.*}} when = affine_map<(d0) -> (d0 - 1)>}
// CHECK: accel.map {{.*}} function = "sub", left = 1 : i32
// CHECK: accel.reduce {{.*}} combiner = "max"
func.func @kernel(%host: memref<32xui8>) {
  accel.task {engine = "dma", macs = 32} {
    %a = accel.alloc {memory = "main", period = 2, copies = 2, address = 64} : memref<16xi8>
    %s = accel.alloc {memory = "sums"} : memref<8xi32>
    accel.push {from = "dma", to = "unit"}
    accel.pop {from = "dma", to = "unit"}
    accel.for {steps = 4, pipelined = true} {
      accel.dma %a, %host {engine = "dma", shape = [8], strides = [[1], [1]], offsets = affine_map<(d0) -> ((d0 mod 2) * 8, d0 * 8)>, when = affine_map<(d0) -> (d0 - 1)>}
      accel.fill %s {engine = "unit", value = 0 : i32, shape = [8], strides = [[1]], offsets = affine_map<(d0) -> (0)>}
      accel.contract %s, %a, %a {engine = "unit", shape = [8], intrinsic = 1, strides = [[0], [1], [1]], offsets = affine_map<(d0) -> (0, 0, 0)>}
      accel.map %s, %s {engine = "unit", function = "sub", left = 1 : i32, shape = [8], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, 0)>}
      accel.reduce %s, %s {engine = "unit", combiner = "max", shape = [4], strides = [[0], [1]], offsets = affine_map<(d0) -> (0, 4)>}
      accel.convert %a, %s {engine = "unit", shape = [8], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, 0)>}
      accel.copy %a, %a {engine = "unit", shape = [8], strides = [[1], [-1]], offsets = affine_map<(d0) -> (8, 7)>}
      accel.yield
    }
    accel.yield
  }
  func.return
}
