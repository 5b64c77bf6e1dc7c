// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1' | FileCheck %s
// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1 disable-rule=choose-layouts,transpose-as-layout' \
// RUN:   | not grep tensor.layout

// Rows of three positions fill no vector, so the channels must. The output is row-major all the same.
// CHECK-LABEL: @between_layers
// CHECK:       tensor.kernel {{.*}}name = "conv{{.*}} : tensor<1x256x3x3xf32, #tensor.layout<
// CHECK:       tensor.kernel {{.*}}name = "pool{{.*}} : tensor<1x256x1x1xf32>
func.func @between_layers(%x: tensor<1x8x6x6xf32>) -> tensor<1x256x1x1xf32> {
  %w = graph.seeded {seed = 0, of = tensor<256x8x3x3xf32>}
  %0 = graph.conv %x, %w {strides = [2, 2], pads = [1, 1, 1, 1]}
  %1 = graph.pool %0 {combiner = "max", sizes = [3, 3]}
  func.return %1
}

// CHECK-LABEL: @no_channels
// CHECK-NOT:   tensor.layout
func.func @no_channels(%x: tensor<1x256x3x3xf32>) -> tensor<1x256x3x3xf32> {
  %0 = graph.softmax %x {axis = 1}
  %1 = graph.softmax %0 {axis = 1}
  func.return %1
}

// CHECK-LABEL: @channels_last
// CHECK-NOT:   name = "{{transpose|pack|copy}}
// CHECK:       %[[Y:.*]] = tensor.kernel {{.*}} : tensor<1x256x3x3xf32, #tensor.layout<order = [0, 2, 3, 1]>>
// CHECK:       tensor.view %[[Y]] {to = tensor<1x3x3x256xf32>}
// CHECK-NEXT:  func.return
func.func @channels_last(%x: tensor<1x3x3x256xf32>) -> tensor<1x3x3x256xf32> {
  %w = graph.seeded {seed = 0, of = tensor<256x1x3x3xf32>}
  %0 = graph.transpose %x {order = [0, 3, 1, 2]}
  %1 = graph.conv %0, %w {pads = [1, 1, 1, 1], groups = 256}
  %2 = graph.transpose %1 {order = [0, 2, 3, 1]}
  func.return %2
}

// Both ends are row-major, so the elements must move.
// CHECK-LABEL: @transpose_alone
// CHECK:       tensor.kernel
func.func @transpose_alone(%x: tensor<8x16xf32>) -> tensor<16x8xf32> {
  %0 = graph.transpose %x {order = [1, 0]}
  func.return %0
}

// CHECK-LABEL: @whole_parts
// CHECK:       tensor.join
func.func @whole_parts(%x: tensor<8x16xf32>) -> tensor<16x16xf32> {
  %0 = graph.exp %x
  %1 = graph.neg %x
  %2 = graph.concat %0, %1 {axis = 0}
  func.return %2
}

// CHECK-LABEL: @interleaved_parts
// CHECK-NOT:   tensor.join
func.func @interleaved_parts(%x: tensor<8x16xf32>) -> tensor<8x32xf32> {
  %0 = graph.exp %x
  %1 = graph.neg %x
  %2 = graph.concat %0, %1 {axis = 1}
  func.return %2
}
