func.func @main(%x: tensor<2x2x6x6xf32>, %a: tensor<4x2x3x3xf32>, %b: tensor<16x3xf32>) -> tensor<2x3xf32> attributes {input_names = ["x", "a", "b"], output_names = ["y"]} {
  %0 = graph.conv %x, %a loc("conv")
  %1 = graph.relu %0 loc("relu")
  %2 = graph.pool %1 {combiner = "max", sizes = [2, 2], strides = [2, 2]} loc("pool")
  %3 = graph.reshape %2 {shape = [2, 16]} loc("flatten")
  %4 = graph.matmul %3, %b loc("linear")
  func.return %4
}
