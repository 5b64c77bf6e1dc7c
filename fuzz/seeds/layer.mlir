func.func @main(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %w = graph.constant {value = dense<3.0> : tensor<8x8xf32>}
  %0 = graph.matmul %x, %w loc("linear")
  %1 = graph.erf %0 loc("activation")
  func.return %1
}
