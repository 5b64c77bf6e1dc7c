// An integer layer through the whole pipeline, to assembly and back.
// RUN: dnn-opt %s --nnpu=until=graph | FileCheck %s --check-prefix=GRAPH
// RUN: dnn-opt %s --nnpu='until=graph disable-rule=nnpu-widen' | not grep nnpu.widening
// RUN: dnn-opt %s --pass-pipeline=nnpu > %t.accel && FileCheck %s --check-prefix=ACCEL < %t.accel
// RUN: dnn-opt %t.accel --mlir-print-op-generic | %{upstream} | dnn-opt | diff %t.accel -
// RUN: dnn-opt %t.accel --pass-pipeline=nnpu | diff %t.accel -
// RUN: not dnnc bench %t.accel --target host 2>&1 | FileCheck %s --check-prefix=FOREIGN
// RUN: not dnnc compile %t.accel --target opencl --device-config small-gpu --emit opencl 2>&1 | FileCheck %s --check-prefix=FOREIGN

// RUN: dnnc compile %s --target nnpu -o %t.dnn
// RUN: dnnc compile %t.dnn --emit uop > %t.uop && FileCheck %s --check-prefix=UOP < %t.uop
// RUN: dnnc assemble %t.uop --target nnpu --constants %t.dnn -o %t.again.dnn
// RUN: dnnc compile %t.again.dnn --emit uop | diff %t.uop -

// RUN: grep -v 'DependPop 1, 2' %t.uop > %t.racy && dnnc assemble %t.racy --target nnpu --constants %t.dnn -o %t.racy.dnn
// RUN: not dnnc bench %t.racy.dnn 2>&1 | FileCheck %s --check-prefix=RACE
// RUN: grep -v 'DependPush 1, 2' %t.uop > %t.stuck && dnnc assemble %t.stuck --target nnpu --constants %t.dnn -o %t.stuck.dnn
// RUN: not dnnc bench %t.stuck.dnn 2>&1 | FileCheck %s --check-prefix=DEADLOCK
// RUN: sed 's/GEMM 8/GEMM 9/' %t.uop > %t.large
// RUN: not dnnc assemble %t.large --target nnpu --constants %t.dnn -o %t.large.dnn 2>&1 | FileCheck %s --check-prefix=LARGE

// GRAPH: nnpu.widening_matmul %arg0, {{.*}} loc({{.*}}"product"

// ACCEL:      accel.task {engine = "dma", macs = 4096}
// ACCEL:      accel.contract {{.*}}engine = "matrix", {{.*}}8, 8, 8], intrinsic = 3
// ACCEL-NEXT: accel.yield

// FOREIGN: 'accel.task' is for another kind of hardware, and cannot run on target

// UOP: .preset i8
// UOP: NNPU.GEMM 8, 8, 8, {{.*}}, 1, 1, 1
// UOP: LaunchMicroKernel 2,
// UOP: ret

// RACE:     instruction {{[0-9]+}} `LaunchMicroKernel 2, {{.*}}GEMM
// DEADLOCK: instruction {{[0-9]+}} `DependPop {{.*}}deadlock
// LARGE:    .large:{{[0-9]+}}:1: error: M is 9, but matrix.m is 8

func.func @main(%x: tensor<8x32xi8>) -> tensor<8x16xi32> {
  %w = graph.constant {value = dense<3> : tensor<32x16xi32>}
  %0 = graph.cast %x {to = i32}
  %1 = graph.matmul %0, %w loc("product")
  func.return %1
}
