// RUN: dnn-opt %s --split-input-file --nnpu=until=graph | FileCheck %s

// CHECK-LABEL: @leaky
// CHECK-NOT:   graph.select
// CHECK:       graph.max %arg0
func.func @leaky(%x: tensor<8xf32>) -> tensor<8xf32> {
  %zero = graph.constant {value = dense<0.0> : tensor<f32>}
  %slope = graph.constant {value = dense<0.125> : tensor<f32>}
  %0 = graph.lt %x, %zero
  %1 = graph.mul %x, %slope
  %2 = graph.select %0, %1, %x
  func.return %2
}

// -----

// With a slope above 1 it is not the greater of the two, so the select stays, on the host.
// CHECK:     func.part {{.*}}"host"
// CHECK-NOT: graph.max
// CHECK:     graph.select
func.func @steep(%x: tensor<8xf32>) -> tensor<8xf32> {
  %zero = graph.constant {value = dense<0.0> : tensor<f32>}
  %slope = graph.constant {value = dense<2.0> : tensor<f32>}
  %0 = graph.lt %x, %zero
  %1 = graph.mul %x, %slope
  %2 = graph.select %0, %1, %x
  func.return %2
}

// -----

// CHECK-LABEL: @log_softmax
// CHECK-NOT:   graph.softmax
// CHECK:       graph.log
func.func @log_softmax(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = graph.softmax %x {axis = 1, log = true}
  func.return %0
}

// -----

// A weight that does not fit in a byte is multiplied wide.
// CHECK-LABEL: @wide
// CHECK:       graph.matmul
func.func @wide(%x: tensor<8x8xi8>) -> tensor<8x8xi32> {
  %w = graph.constant {value = dense<128> : tensor<8x8xi32>}
  %0 = graph.cast %x {to = i32}
  %1 = graph.matmul %0, %w
  func.return %1
}
