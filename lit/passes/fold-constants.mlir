// RUN: dnn-opt %s --fold-constants --split-input-file --verify-diagnostics | FileCheck %s

// The steps on the way go, unless something else needs them.
// CHECK-LABEL: @expression
// CHECK-NEXT:  %0 = graph.constant {value = dense<[1, 4]>
// CHECK-NEXT:  %1 = graph.constant {value = dense<[-1, -4]>
// CHECK-NEXT:  %2 = graph.add %arg0, %1
// CHECK-NEXT:  func.return %2, %0
func.func @expression(%x: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>) {
  %c = graph.constant {value = dense<[1, 2]> : tensor<2xi32>}
  %0 = graph.mul %c, %c
  %1 = graph.neg %0
  %2 = graph.add %x, %1
  func.return %2, %0
}

// -----

#columns = #tensor.layout<order = [1, 0]>

// A packed constant is its stored array, under a view that gives it the layout.
// CHECK-LABEL: @packed
// CHECK-NEXT:  %0 = graph.constant {value = dense<{{\[\[}}1, 4], [2, 5], [3, 6]]>
// CHECK-NEXT:  %1 = tensor.view %0 {to = tensor<2x3xi8, #tensor.layout<order = [1, 0]>>}
// CHECK-NEXT:  func.return %1
func.func @packed() -> tensor<2x3xi8, #columns> {
  %c = graph.constant {value = dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi8>}
  %0 = tensor.pack %c {layout = #columns}
  func.return %0
}

// -----

func.func @fault() -> tensor<2xi32> {
  %c = graph.constant {value = dense<[1, 0]> : tensor<2xi32>}
  // expected-error @+1 {{divides by zero, at element 1 of the divisor}}
  %0 = graph.div %c, %c
  func.return %0
}
