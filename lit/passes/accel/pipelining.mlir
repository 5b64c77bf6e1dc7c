// One task that loads, computes and stores, through each pass after tiling.
// RUN: dnn-opt %s --accel-double-buffer > %t.buffered && FileCheck %s --check-prefix=BUFFER < %t.buffered
// RUN: dnn-opt %t.buffered --accel-allocate=target=nnpu | FileCheck %s --check-prefix=ALLOCATE
// RUN: not dnn-opt %t.buffered --accel-allocate='target=nnpu device-set="scratchpad.0.bytes=512"' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FULL
// RUN: dnn-opt %s --accel-tensorize=target=nnpu | FileCheck %s --check-prefix=TENSORIZE
// RUN: not dnn-opt %s --accel-tensorize=target=host 2>&1 | FileCheck %s --check-prefix=HOST
// RUN: dnn-opt %s --accel-place-tokens | FileCheck %s --check-prefix=SINGLE
// RUN: dnn-opt %t.buffered --accel-place-tokens | FileCheck %s --check-prefix=DOUBLE

// Three stages, so two more steps; each buffer spans two of them.
// BUFFER-COUNT-2: accel.alloc {memory = "scratchpad0", copies = 2} : memref<80xf32>
// BUFFER-NEXT: accel.for {steps = 8, pipelined = true}
// BUFFER-NEXT: accel.dma {{.*}} -> ((d0 mod 2) * 40, d0 * 40)>, when = affine_map<(d0) -> (d0 * -1 + 5)>
// BUFFER-NEXT: accel.map {{.*}} when = affine_map<(d0) -> (d0 - 1, d0 * -1 + 6)>
// BUFFER-NEXT: accel.dma {{.*}} -> (d0 * 40 - 80, (d0 mod 2) * 40)>, when = affine_map<(d0) -> (d0 - 2)>

// ALLOCATE:      address = 0}
// ALLOCATE-NEXT: address = 320}
// FULL: 'accel.alloc' ends at byte 640 of 'scratchpad0', which has 512

// Forty elements are two vectors, and half of another.
// TENSORIZE:      accel.map {{.*}} shape = [2, 16], intrinsic = 1, {{.*}} -> (0, 0)>
// TENSORIZE-NEXT: accel.map {{.*}} shape = [8], intrinsic = 1, {{.*}} -> (32, 32)>
// HOST: target 'host' is no scratchpad accelerator

// With one copy the engines take turns. That the next load follows the vector unit's reads is implied.
// SINGLE:      accel.for
// SINGLE-NEXT: accel.dma
// SINGLE-NEXT: accel.push {from = "dma", to = "vector"}
// SINGLE-NEXT: accel.pop {from = "dma", to = "vector"}
// SINGLE-NEXT: accel.map
// SINGLE-NEXT: accel.push {from = "vector", to = "dma"}
// SINGLE-NEXT: accel.pop {from = "vector", to = "dma"}
// SINGLE-NEXT: accel.dma
// SINGLE-NEXT: accel.yield

// With two, an engine waits only for tokens of the step before.
// DOUBLE:     accel.for
// DOUBLE-NOT: accel.pop {from = "{{[a-z]+}}", to = "{{[a-z]+}}"}
// DOUBLE:     accel.pop {from = "dma", to = "vector", when = affine_map<(d0) -> (d0 - 1)>}
// DOUBLE-NOT: accel.pop {from = "{{[a-z]+}}", to = "{{[a-z]+}}"}

func.func @kernel(%x: memref<240xf32>, %y: memref<240xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "scratchpad0"} : memref<40xf32>
    %b = accel.alloc {memory = "scratchpad0"} : memref<40xf32>
    accel.for {steps = 6} {
      accel.dma %a, %x {engine = "dma", shape = [40], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, d0 * 40)>}
      accel.map %b, %a {engine = "vector", function = "exp", shape = [40], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, 0)>}
      accel.dma %y, %b {engine = "dma", shape = [40], strides = [[1], [1]], offsets = affine_map<(d0) -> (d0 * 40, 0)>}
      accel.yield
    }
    accel.yield
  }
  func.return
}
