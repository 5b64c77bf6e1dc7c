// A matmul becomes a register tile on the widest vectors that the CPU has, whatever CPU compiles it.

// RUN: dnnc compile %s --threads 1 --emit llvm --cpu x86-64-v3 | FileCheck %s --check-prefix=LLVM
// RUN: dnnc compile %s --threads 1 --emit asm --cpu x86-64-v3 | FileCheck %s -DREGISTER=ymm
// RUN: dnnc compile %s --threads 1 --emit asm --cpu x86-64-v4 | FileCheck %s -DREGISTER=zmm

// LLVM: call <8 x float> @llvm.fmuladd.v8f32

// CHECK: Inner Loop Header
// CHECK-NOT: Spill
// CHECK-COUNT-12: vfmadd{{.*}}%[[REGISTER]]
func.func @main(%x: tensor<48x128xf32>) -> tensor<48x192xf32> {
  %w = graph.seeded {seed = 1, of = tensor<128x192xf32>}
  %y = graph.matmul %x, %w
  func.return %y
}
