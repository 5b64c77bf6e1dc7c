// RUN: dnn-opt %s --lower-kernels --schedule='cpu=x86-64-v3 threads=1' --bufferize | FileCheck %s

!m = tensor<2x3xf32>
!blocked = tensor<2x3xf32, #tensor.layout<order = [0, 1], blocks = [[1, 4]]>>

// Equal kernels share a function, a view is its operand's buffer, and a blocked buffer has room for its padding.
// CHECK-LABEL: func.func @main
// CHECK-DAG:   loop.constant
// CHECK-DAG:   %[[X:.*]] = loop.to_buffer %arg0
// CHECK:       %[[A:.*]] = loop.alloc : memref<6xf32>
// CHECK-NEXT:  loop.launch %[[X]], %[[A]] {callee = "kernel0", info = #tensor.info<name = "first">} loc("node")
// CHECK-NEXT:  %[[B:.*]] = loop.alloc : memref<6xf32>
// CHECK-NEXT:  loop.launch %[[A]], %[[B]] {callee = "kernel0", info = #tensor.info<name = "second">}
// CHECK-NEXT:  %[[PADDED:.*]] = loop.alloc : memref<8xf32>
// CHECK-NEXT:  loop.launch %[[A]], %[[PADDED]] {callee = "kernel1"
// CHECK-NEXT:  %[[Y:.*]] = loop.to_tensor %[[B]] {shape = [6]}
// CHECK-NEXT:  func.return %[[Y]]
// CHECK:       func.func @kernel0
// CHECK:       func.func @kernel1
// CHECK-NOT:   func.func
func.func @model(%x: !m) -> tensor<6xf32> {
  %c = graph.constant {value = dense<1.0> : !m}
  %0 = tensor.kernel %x {info = #tensor.info<name = "first">} : !m (%a: !m) {
    %n = graph.neg %a
    tensor.yield %n
  } loc("node")
  %1 = tensor.kernel %0 {info = #tensor.info<name = "second">} : !m (%a: !m) {
    %n = graph.neg %a
    tensor.yield %n
  }
  %2 = tensor.kernel %0 {info = #tensor.info<name = "third">} : !blocked (%a: !m) {
    tensor.yield %a
  }
  %3 = tensor.view %1 {to = tensor<6xf32>}
  func.return %3
}
