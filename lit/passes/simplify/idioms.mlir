// RUN: dnn-opt %s --simplify | FileCheck %s

!square = tensor<4x4xf32>

// CHECK-LABEL: @powers
// CHECK:       %[[SQUARE:.*]] = graph.mul %arg0, %arg0
// CHECK-NEXT:  graph.mul %[[SQUARE]], %arg0
// CHECK:       graph.pow
func.func @powers(%x: !square) -> (!square, !square, !square) {
  %two = graph.constant {value = dense<2.0> : tensor<f32>}
  %three = graph.constant {value = dense<3.0> : tensor<f32>}
  %other = graph.constant {value = dense<2.5> : tensor<f32>}
  %0 = graph.pow %x, %two
  %1 = graph.pow %x, %three
  %2 = graph.pow %x, %other
  func.return %0, %1, %2
}

// CHECK-LABEL: @cube_in_16_bits
// CHECK:       graph.pow
func.func @cube_in_16_bits(%x: tensor<4xf16>) -> tensor<4xf16> {
  %three = graph.constant {value = dense<3.0> : tensor<f16>}
  %0 = graph.pow %x, %three
  func.return %0
}

// None of these is an identity for NaN, infinities or negative numbers.
// CHECK-LABEL: @no_assumptions
// CHECK-DAG:   graph.sub
// CHECK-DAG:   graph.mul
// CHECK-DAG:   graph.exp
func.func @no_assumptions(%x: !square) -> (!square, !square, !square) {
  %zero = graph.constant {value = dense<0.0> : tensor<f32>}
  %0 = graph.sub %x, %x
  %1 = graph.mul %x, %zero
  %2 = graph.log %x
  %3 = graph.exp %2
  func.return %0, %1, %3
}

// CHECK-LABEL: @layer_norm
// CHECK-NEXT:  %0 = graph.normalize %arg0 {axis = 1, epsilon = 0.5 : f32}
// CHECK-NEXT:  func.return %0
func.func @layer_norm(%x: !square) -> !square {
  %count = graph.constant {value = dense<4.0> : tensor<f32>}
  %epsilon = graph.constant {value = dense<0.5> : tensor<f32>}
  %sum = graph.reduce %x {combiner = "add", axes = [1]}
  %mean = graph.div %sum, %count
  %centred = graph.sub %x, %mean
  %squares = graph.mul %centred, %centred
  %total = graph.reduce %squares {combiner = "add", axes = [1]}
  %variance = graph.div %total, %count
  %spread = graph.add %variance, %epsilon
  %deviation = graph.sqrt %spread
  %y = graph.div %centred, %deviation
  func.return %y
}

// CHECK-LABEL: @rms_norm
// CHECK-NEXT:  graph.normalize %arg0 {axis = 1, epsilon = 0.5 : f32, center = false}
func.func @rms_norm(%x: !square) -> !square {
  %count = graph.constant {value = dense<4.0> : tensor<f32>}
  %epsilon = graph.constant {value = dense<0.5> : tensor<f32>}
  %squares = graph.mul %x, %x
  %total = graph.reduce %squares {combiner = "add", axes = [1]}
  %variance = graph.div %total, %count
  %spread = graph.add %variance, %epsilon
  %deviation = graph.sqrt %spread
  %y = graph.div %x, %deviation
  func.return %y
}

// CHECK-LABEL: @mean_along_another_axis
// CHECK:       %[[CENTRED:.*]] = graph.sub
// CHECK-NEXT:  graph.normalize %[[CENTRED]] {{.*}}center = false
func.func @mean_along_another_axis(%x: !square) -> !square {
  %count = graph.constant {value = dense<4.0> : tensor<f32>}
  %epsilon = graph.constant {value = dense<0.5> : tensor<f32>}
  %sum = graph.reduce %x {combiner = "add", axes = [0]}
  %mean = graph.div %sum, %count
  %centred = graph.sub %x, %mean
  %squares = graph.mul %centred, %centred
  %total = graph.reduce %squares {combiner = "add", axes = [1]}
  %variance = graph.div %total, %count
  %spread = graph.add %variance, %epsilon
  %deviation = graph.sqrt %spread
  %y = graph.div %centred, %deviation
  func.return %y
}

// CHECK-LABEL: @unbiased_variance
// CHECK-NOT:   graph.normalize
func.func @unbiased_variance(%x: !square) -> !square {
  %count = graph.constant {value = dense<3.0> : tensor<f32>}
  %epsilon = graph.constant {value = dense<0.5> : tensor<f32>}
  %squares = graph.mul %x, %x
  %total = graph.reduce %squares {combiner = "add", axes = [1]}
  %variance = graph.div %total, %count
  %spread = graph.add %variance, %epsilon
  %deviation = graph.sqrt %spread
  %y = graph.div %x, %deviation
  func.return %y
}

// CHECK-LABEL: @leading_axis
// CHECK-NOT:   graph.normalize
func.func @leading_axis(%x: !square) -> !square {
  %count = graph.constant {value = dense<4.0> : tensor<f32>}
  %epsilon = graph.constant {value = dense<0.5> : tensor<f32>}
  %squares = graph.mul %x, %x
  %total = graph.reduce %squares {combiner = "add", axes = [0]}
  %variance = graph.div %total, %count
  %spread = graph.add %variance, %epsilon
  %deviation = graph.sqrt %spread
  %y = graph.div %x, %deviation
  func.return %y
}

// The squares overflow from 256 on, which those of `graph.normalize` would not.
// CHECK-LABEL: @norm_in_16_bits
// CHECK-NOT:   graph.normalize
func.func @norm_in_16_bits(%x: tensor<4x4xf16>) -> tensor<4x4xf16> {
  %count = graph.constant {value = dense<4.0> : tensor<f16>}
  %epsilon = graph.constant {value = dense<0.5> : tensor<f16>}
  %squares = graph.mul %x, %x
  %total = graph.reduce %squares {combiner = "add", axes = [1]}
  %variance = graph.div %total, %count
  %spread = graph.add %variance, %epsilon
  %deviation = graph.sqrt %spread
  %y = graph.div %x, %deviation
  func.return %y
}
