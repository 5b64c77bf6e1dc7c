// RUN: dnn-opt %s --fuse='cpu=x86-64-v3 threads=1' --mlir-print-debuginfo | FileCheck %s

// An op that only renames storage gives its name to the kernel that reads it, in whatever layout.
// CHECK-LABEL: @view_in_another_layout
// CHECK:       tensor.view {{.*}} loc(fused[{{[^ ]*}}, "in"])
// CHECK:       } loc(fused[{{[^ ]*}}, "in", {{[^ ]*}}, "first"])
// CHECK:       } loc(fused[{{[^ ]*}}, "second"])
// CHECK:       tensor.view {{.*}} loc(fused[{{[^ ]*}}, "out"])
func.func @view_in_another_layout(%x: tensor<1x3x3x256xf32>) -> tensor<1x3x3x256xf32> {
  %w = graph.seeded {seed = 0, of = tensor<256x1x3x3xf32>}
  %0 = graph.transpose %x {order = [0, 3, 1, 2]} loc("in")
  %1 = graph.conv %0, %w {pads = [1, 1, 1, 1], groups = 256} loc("first")
  %2 = graph.conv %1, %w {pads = [1, 1, 1, 1], groups = 256} loc("second")
  %3 = graph.transpose %2 {order = [0, 2, 3, 1]} loc("out")
  func.return %3
}

// CHECK-LABEL: @view_of_a_join
// CHECK:       } loc(fused[{{[^ ]*}}, "join", {{[^ ]*}}, "view", {{[^ ]*}}, "softmax"])
func.func @view_of_a_join(%x: tensor<8x16xf32>) -> tensor<4x64xf32> {
  %0 = graph.exp %x
  %1 = graph.neg %x
  %2 = graph.concat %0, %1 {axis = 0} loc("join")
  %3 = graph.reshape %2 {shape = [4, 64]} loc("view")
  %4 = graph.softmax %3 {axis = 1} loc("softmax")
  func.return %4
}
