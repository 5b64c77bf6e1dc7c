// RUN: dnn-opt %s --canonicalize | FileCheck %s

!m = tensor<2x2xf32>

// CHECK-LABEL: @identities
// CHECK-NEXT: func.return %arg0, %arg1
func.func @identities(%x: !m, %s: i32) -> (!m, i32) {
  %0 = graph.reshape %x {shape = [2, 2]}
  %1 = graph.transpose %0 {order = [0, 1]}
  %2 = graph.slice %1 {starts = [0, 0], sizes = [2, 2], steps = [1, 1]}
  %3 = graph.pad %2 {low = [0, 0], high = [0, 0], value = 1.0 : f32}
  %4 = graph.broadcast %3 {shape = [2, 2]}
  %5 = graph.cast %4 {to = f32}
  %6 = graph.concat %5 {axis = 1}
  %7 = tensor.pack %6 {layout = #tensor.layout<order = [0, 1]>}
  %8 = tensor.view %7 {to = !m}
  %9 = scalar.cast %s {to = i32}
  func.return %8, %9
}

// CHECK-LABEL: @inside_a_kernel
// CHECK-NEXT: tensor.kernel
// CHECK-NEXT:   %1 = tensor.scan %arg1
// CHECK-NEXT:   tensor.yield %1
func.func @inside_a_kernel(%x: !m) -> !m {
  %0 = tensor.kernel %x {info = #tensor.info<name = "k">} : !m (%a: !m) {
    %1 = tensor.concat %a {axis = 0}
    %2 = tensor.scan %1 {combiner = "add", axis = 0}
    tensor.yield %2
  }
  func.return %0
}

// These keep the type, or nearly, and still do something.
// CHECK-LABEL: @not_identities
// CHECK-NEXT: graph.transpose
// CHECK-COUNT-2: graph.slice
// CHECK-COUNT-2: graph.cast
// CHECK-NEXT: graph.concat
// CHECK-NEXT: scalar.cast
func.func @not_identities(%x: !m, %empty: tensor<0x2xf32>, %i: index) -> (!m, i64) {
  %0 = graph.transpose %x {order = [1, 0]}
  %reversed = graph.slice %0 {starts = [1, 0], sizes = [2, 2], steps = [-1, 1]}
  %repeated = graph.slice %reversed {starts = [0, 0], sizes = [2, 2], steps = [1, 0]}
  %rounded = graph.cast %repeated {to = f16}
  %1 = graph.cast %rounded {to = f32}
  %2 = graph.concat %empty, %1 {axis = 0}
  %3 = scalar.cast %i {to = i64}
  func.return %2, %3
}

// CHECK-LABEL: @no_algebra
// CHECK-NEXT: graph.constant
// CHECK-NEXT: graph.add
// CHECK-NEXT: graph.sub
func.func @no_algebra(%x: !m) -> !m {
  %zero = graph.constant {value = dense<0.0> : !m}
  %0 = graph.add %x, %zero
  %1 = graph.sub %0, %0
  func.return %1
}

// The first reshape stays for its other user.
// CHECK-LABEL: @reshapes
// CHECK-NEXT: %0 = graph.reshape %arg0 {shape = [4]} : tensor<4xf32> loc("a")
// CHECK-NEXT: %1 = graph.reshape %arg0 {shape = [1, 4]} : tensor<1x4xf32> loc(fused["a", "b"])
// CHECK-NEXT: func.return %0, %1
func.func @reshapes(%x: !m) -> (tensor<4xf32>, tensor<1x4xf32>) {
  %0 = graph.reshape %x {shape = [4]} loc("a")
  %1 = graph.reshape %0 {shape = [1, 4]} loc("b")
  func.return %0, %1
}

// CHECK-LABEL: @transposes
// CHECK-NEXT: %0 = graph.transpose %arg0 {order = [1, 2, 0]}
// CHECK-NEXT: func.return %0
func.func @transposes(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %0 = graph.transpose %x {order = [1, 0, 2]}
  %1 = graph.transpose %0 {order = [0, 2, 1]}
  func.return %1
}

// CHECK-LABEL: @broadcasts
// CHECK-NEXT: %0 = graph.broadcast %arg0 {shape = [5, 2, 3]}
// CHECK-NEXT: func.return %0
func.func @broadcasts(%x: tensor<3xf32>) -> tensor<5x2x3xf32> {
  %0 = graph.broadcast %x {shape = [2, 3]}
  %1 = graph.broadcast %0 {shape = [5, 2, 3]}
  func.return %1
}

// CHECK-LABEL: @storage
// CHECK-NEXT: %0 = tensor.view %arg0 {to = tensor<4xf32>}
// CHECK-NEXT: func.return %0
func.func @storage(%x: !m) -> tensor<4xf32> {
  %0 = tensor.pack %x {layout = #tensor.layout<order = [1, 0]>}
  %1 = tensor.pack %0 {layout = #tensor.layout<order = [1, 0]>}
  %2 = tensor.pack %1 {layout = #tensor.layout<order = [0, 1]>}
  %3 = tensor.view %2 {to = tensor<1x4xf32>}
  %4 = tensor.view %3 {to = tensor<4xf32>}
  func.return %4
}
