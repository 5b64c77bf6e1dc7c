// RUN: dnn-opt %s --autodiff=weights=input1 --lay-out-weights=cpu=x86-64-v3 > %t && FileCheck %s < %t
// RUN: dnn-opt %t --fuse='cpu=x86-64-v3 threads=1' | FileCheck %s --check-prefix=FUSED

// The weight and its gradient are both stored in panels of 16 filters.
// CHECK: func.func @main({{.*}}, %arg1: tensor<2x3x3x8x16xf32>) -> ({{.*}}, tensor<2x3x3x8x16xf32>)

// The kernels read and write them as they are.
// FUSED:     %[[WEIGHT:.*]] = tensor.view %arg1
// FUSED:     tensor.kernel {{.*}}%[[WEIGHT]]{{.*}}name = "conv_
// FUSED:     %[[GRADIENT:.*]] = tensor.kernel {{.*}}name = "conv_gradient_
// FUSED:     tensor.view %[[GRADIENT]]
func.func @main(%x: tensor<2x8x6x6xf32>, %w: tensor<32x8x3x3xf32>) -> tensor<2x32x4x4xf32> {
  %0 = graph.conv %x, %w
  %1 = graph.tanh %0
  func.return %1
}
