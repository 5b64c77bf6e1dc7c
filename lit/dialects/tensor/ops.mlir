// RUN: %{round-trip}
// RUN: dnn-opt %s | FileCheck %s

#blocked = #tensor.layout<order = [1, 0], blocks = [[1, 4]]>
!m = tensor<2x6xf32>

// CHECK-LABEL: @storage
func.func @storage(%x: !m) {
  // CHECK-NEXT: tensor.pack {{.*}} : tensor<2x6xf32, #tensor.layout<order = [1, 0], blocks = {{\[\[}}1, 4]]>>
  %0 = tensor.pack %x {layout = #blocked}
  // CHECK-NEXT: tensor.view %0 {to = tensor<2x2x4xf32>} : tensor<2x2x4xf32>
  %1 = tensor.view %0 {to = tensor<2x2x4xf32>}
  // CHECK-NEXT: tensor.join %0, %arg0 {to = tensor<28xf32>} : tensor<28xf32>
  %2 = tensor.join %0, %x {to = tensor<28xf32>}
  func.return
}

// CHECK-LABEL: @structured
func.func @structured(%x: tensor<2x6xf32, #blocked>) -> tensor<4xf32> {
  // CHECK-NEXT: %0 = tensor.kernel %arg0 {info = #tensor.info<name = "k", algorithm = "gemm", reason = "a > b">}
  // CHECK-SAME: : tensor<4xf32> (%arg1: tensor<2x6xf32>) {
  %0 = tensor.kernel %x {info = #tensor.info<name = "k", algorithm = "gemm", reason = "a > b">} : tensor<4xf32> (%a: !m) {
    // CHECK-NEXT: %1 = tensor.generic %arg1 {parallel = [2], reduced = [6], combiner = "add",
    // CHECK-SAME: reads = [affine_map<(d0, d1) -> (d0, d1 - 1)>], padding = 0.0 : f32, stored = true,
    // CHECK-SAME: schedule = "parallel d0, for d1/4, vector d1/4"} : tensor<2xf32> (%arg2: f32) {
    %sums = tensor.generic %a {
      parallel = [2], reduced = [6], combiner = "add", reads = [affine_map<(i, k) -> (i, k - 1)>],
      padding = 0.0 : f32, stored = true, schedule = "parallel d0/1, for d1/4, vector d1/4"
    } : tensor<2xf32> (%element: f32) {
      // CHECK-NEXT: tensor.yield %arg2
      tensor.yield %element
    }
    // CHECK: writes = [affine_map<(d0) -> (d0 * 2)>, affine_map<(d0) -> (d0 * 2 + 1)>]} : tensor<4xf32> {
    %twice = tensor.generic {
      parallel = [2], reads = [], writes = [affine_map<(i) -> (2 * i)>, affine_map<(i) -> (2 * i + 1)>]
    } : tensor<4xf32> {
      // CHECK-NEXT: %3 = tensor.index {dim = 0} : i64
      %i = tensor.index {dim = 0}
      // CHECK-NEXT: %4 = tensor.extract %1, %3 : f32
      %sum = tensor.extract %sums, %i
      tensor.yield %sum, %sum
    }
    tensor.yield %twice
  }
  func.return %0
}

// CHECK-LABEL: @sequential
func.func @sequential(%x: !m, %i: tensor<2xi64>) {
  // CHECK-NEXT: tensor.concat %arg0, %arg0 {axis = 0} : tensor<4x6xf32>
  %0 = tensor.concat %x, %x {axis = 0}
  // CHECK-NEXT: tensor.scan %arg0 {combiner = "max", axis = 1} : tensor<2x6xf32>
  %1 = tensor.scan %x {combiner = "max", axis = 1}
  // CHECK-NEXT: tensor.scatter %0, %arg1, %arg0 {combiner = "min"} : tensor<4x6xf32>
  %2 = tensor.scatter %0, %i, %x {combiner = "min"}
  // CHECK-NEXT: tensor.arg_sort %arg0 {axis = 1, descending = true} : tensor<2x6xi64>
  %3 = tensor.arg_sort %x {axis = 1, descending}
  func.return
}
