// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1' | FileCheck %s
// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1 optimize=false' | FileCheck %s --check-prefix=PLAIN

!m = tensor<64x64xf32>

// A constant of one element goes inside.
// CHECK-LABEL:   @elementwise
// CHECK-NEXT:    %0 = tensor.kernel %arg0 {
// CHECK-DAG:       graph.constant
// CHECK-DAG:       graph.add
// CHECK-DAG:       graph.sigmoid
// CHECK:           graph.mul
// CHECK-NEXT:      tensor.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    func.return %0
// PLAIN-LABEL:   @elementwise
// PLAIN-COUNT-3: tensor.kernel
// PLAIN-LABEL:   @shared_value
func.func @elementwise(%x: !m) -> !m {
  %one = graph.constant {value = dense<1.0> : tensor<f32>}
  %0 = graph.add %x, %one
  %1 = graph.sigmoid %0
  %2 = graph.mul %0, %1
  func.return %2
}

// CHECK-LABEL: @shared_value
// CHECK:       graph.exp
// CHECK-NEXT:  tensor.yield
// CHECK-NOT:   graph.exp
func.func @shared_value(%x: !m) -> (!m, !m) {
  %0 = graph.exp %x
  %1 = graph.neg %0
  func.return %0, %1
}

// Fused, it would be computed once for each row.
// CHECK-LABEL: @broadcast_value
// CHECK:       graph.exp
// CHECK-NEXT:  tensor.yield
func.func @broadcast_value(%x: !m, %row: tensor<64xf32>) -> !m {
  %0 = graph.exp %row
  %1 = graph.add %x, %0
  func.return %1
}

// CHECK-LABEL: @epilogue
// CHECK:       graph.matmul
// CHECK-NEXT:  graph.add
// CHECK-NEXT:  graph.relu
// PLAIN-LABEL: @epilogue
// PLAIN:       graph.matmul
// PLAIN-NEXT:  tensor.yield
func.func @epilogue(%x: !m, %w: !m) -> !m {
  %0 = graph.matmul %x, %w
  %1 = graph.add %0, %x
  %2 = graph.relu %1
  func.return %2
}

// CHECK-LABEL: @shared_product
// CHECK:       graph.matmul
// CHECK-NEXT:  tensor.yield
// CHECK-NOT:   graph.matmul
func.func @shared_product(%x: !m, %w: !m) -> (!m, !m) {
  %0 = graph.matmul %x, %w
  %1 = graph.relu %0
  func.return %0, %1
}

// CHECK-LABEL: @prologue
// CHECK:       graph.abs
// CHECK-NEXT:  graph.reduce
func.func @prologue(%x: !m) -> tensor<64x1xf32> {
  %0 = graph.abs %x
  %1 = graph.reduce %0 {combiner = "add", axes = [1]}
  func.return %1
}

// CHECK-LABEL: @shared_prologue
// CHECK:       graph.abs
// CHECK-NEXT:  tensor.yield
// CHECK-NOT:   graph.abs
func.func @shared_prologue(%x: !m) -> (!m, tensor<64x1xf32>) {
  %0 = graph.abs %x
  %1 = graph.reduce %0 {combiner = "add", axes = [1]}
  func.return %0, %1
}

// CHECK-LABEL: @view
// CHECK:       graph.slice
// CHECK-NEXT:  graph.relu
func.func @view(%x: !m) -> tensor<32x64xf32> {
  %0 = graph.slice %x {starts = [0, 0], sizes = [32, 64], steps = [2, 1]}
  %1 = graph.relu %0
  func.return %1
}

// CHECK-LABEL: @view_of_a_constant
// CHECK:       %[[SLICE:.*]] = graph.slice
// CHECK-NEXT:  tensor.kernel {{.*}}%[[SLICE]]
func.func @view_of_a_constant(%x: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %c = graph.seeded {seed = 0, of = !m}
  %0 = graph.slice %c {starts = [0, 0], sizes = [32, 64], steps = [2, 1]}
  %1 = graph.add %x, %0
  func.return %1
}

// CHECK-LABEL: @reshape
// CHECK:       graph.matmul
// CHECK:       tensor.view {{.*}} : tensor<4096xf32>
// CHECK-NEXT:  func.return
// PLAIN-LABEL: @reshape
// PLAIN:       tensor.view
func.func @reshape(%x: !m) -> tensor<4096xf32> {
  %0 = graph.matmul %x, %x
  %1 = graph.reshape %0 {shape = [4096]}
  func.return %1
}

// An input, a constant, a repeated output and a view of an output each need a copy.
// CHECK-LABEL:   @outputs
// CHECK-COUNT-4: algorithm = "copy"
// CHECK-NOT:     tensor.kernel
func.func @outputs(%x: !m) -> (!m, !m, !m, !m, tensor<4096xf32>) {
  %c = graph.seeded {seed = 0, of = !m}
  %0 = graph.exp %x
  %1 = graph.reshape %0 {shape = [4096]}
  func.return %x, %c, %0, %0, %1
}

// CHECK-LABEL: @chain
// CHECK:       graph.matmul
// CHECK-NEXT:  graph.softmax
func.func @chain(%q: tensor<16x1024x4xf32>, %k: tensor<16x4x1024xf32>) -> tensor<16x1024x1024xf32> {
  %0 = graph.matmul %q, %k
  %1 = graph.softmax %0 {axis = 2}
  func.return %1
}

// CHECK-LABEL: @shared_link
// CHECK:       graph.matmul
// CHECK-NEXT:  tensor.yield
// CHECK-NOT:   graph.matmul
func.func @shared_link(%q: tensor<1024x4xf32>, %k: tensor<4x1024xf32>) -> (tensor<1024x1024xf32>, tensor<1024x1024xf32>) {
  %0 = graph.matmul %q, %k
  %1 = graph.softmax %0 {axis = 1}
  func.return %0, %1
}
