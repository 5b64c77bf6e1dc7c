// RUN: %{round-trip}
// RUN: dnn-opt %s | FileCheck %s
// RUN: dnn-opt %s --mlir-print-debuginfo | FileCheck %s --check-prefix=DEBUG
// RUN: dnn-opt %s --mlir-print-debuginfo --mlir-print-op-generic | %{upstream} | dnn-opt | diff %t.short -

#early = loc("a")

func.func @main(%x: f32) {
  // CHECK: scalar.neg %arg0 : f32{{$}}
  // DEBUG: scalar.neg %arg0 : f32 loc("{{.*}}locations.mlir":[[@LINE+1]]:8)
  %0 = scalar.neg %x
  // CHECK-NEXT: loc("conv/1")
  // DEBUG-NEXT: loc(fused["{{.*}}locations.mlir":[[@LINE+1]]:8, "conv/1"])
  %1 = scalar.neg %x loc("conv/1")
  // CHECK-NEXT: loc(fused["a", "b", "c"])
  %2 = scalar.neg %x loc(fused<"why">[#early, #late, unknown, "a"])
  // CHECK-NEXT: loc(fused["inner", "outer"])
  %3 = scalar.neg %x loc(callsite("inner"("model.py":3:4 to :9) at "outer"))
  // CHECK-NEXT: f32{{$}}
  %4 = scalar.neg %x loc("model.py":1:2 to 3:4)
  func.return
}

#late = loc(fused["b", #later])
#later = loc("c")
