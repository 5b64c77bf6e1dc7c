// DEFINE: %{step} = dnn-opt %s --train-step='weights=first,second optimizer=sgd momentum=0.9'
// RUN: %{step} --order-updates=schedule=immediate | FileCheck %s --check-prefixes=CHECK,IMMEDIATE
// RUN: %{step} --order-updates=schedule=normal | FileCheck %s --check-prefixes=CHECK,NORMAL
// RUN: %{step} | dnn-opt --host='cpu=x86-64-v3 threads=1' | FileCheck %s --check-prefix=PLACE

// CHECK:      input_names = ["x", "first", "second", "labels", "step:rate", "momentum:first", "momentum:second"]
// CHECK-SAME: output_names = ["loss", "next:momentum:first", "next:first", "next:momentum:second", "next:second"]
// CHECK:      graph.cross_entropy

// An update waits for the product that reads the old weight, and only with `normal` for more.
// CHECK:         graph.transpose %arg2
// CHECK-NEXT:    graph.matmul
// IMMEDIATE:     graph.sub %arg2
// NORMAL-NOT:    graph.sub %arg2
// CHECK:         graph.select
// CHECK:         graph.matmul
// NORMAL:        graph.sub %arg2
// CHECK:         graph.sub %arg1

// Each weight and each momentum is overwritten.
// PLACE-LABEL:   func.func @main
// PLACE-COUNT-4: loop.reuse
func.func @main(%x: tensor<4x8xf32>, %first: tensor<8x6xf32>, %second: tensor<6x3xf32>) -> tensor<4x3xf32>
    attributes {input_names = ["x", "first", "second"]} {
  %0 = graph.matmul %x, %first
  %1 = graph.relu %0
  %2 = graph.matmul %1, %second
  func.return %2
}
