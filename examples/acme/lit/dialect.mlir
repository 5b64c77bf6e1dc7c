// RUN: acme-opt %s --split-input-file --verify-diagnostics --acme-expand | FileCheck %s

// CHECK-LABEL: func.func @main
// CHECK:       %[[SCALED:.+]] = graph.mul
// CHECK:       %[[GATE:.+]] = graph.sigmoid %[[SCALED]]
// CHECK:       %[[Y:.+]] = graph.mul %{{.+}}, %[[GATE]]
// CHECK:       func.return %[[Y]]
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = acme.swish %x {beta = 2.0 : f32}
  func.return %0
}

// -----

func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
  // expected-error @+1 {{needs floats, but found tensor<4xi32>}}
  %0 = acme.swish %x
  func.return %0
}
