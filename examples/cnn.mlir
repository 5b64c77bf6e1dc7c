// A small image classifier with made-up weights, for trying `dnnc` when no ONNX file is at hand.
func.func @main(%image: tensor<1x3x32x32xf32>) -> tensor<1x10xf32>
    attributes {input_names = ["image"], output_names = ["scores"]} {
  %w1 = graph.seeded {seed = 1, of = tensor<32x3x3x3xf32>}
  %w2 = graph.seeded {seed = 2, of = tensor<32x32x3x3xf32>}
  %w3 = graph.seeded {seed = 3, of = tensor<2048x10xf32>}
  %0 = graph.conv %image, %w1 {pads = [1, 1, 1, 1]} loc("conv1")
  %1 = graph.relu %0 loc("relu1")
  %2 = graph.pool %1 {combiner = "max", sizes = [2, 2], strides = [2, 2]} loc("pool1")
  %3 = graph.conv %2, %w2 {pads = [1, 1, 1, 1]} loc("conv2")
  %4 = graph.relu %3 loc("relu2")
  %5 = graph.pool %4 {combiner = "max", sizes = [2, 2], strides = [2, 2]} loc("pool2")
  %6 = graph.reshape %5 {shape = [1, 2048]} loc("flatten")
  %7 = graph.matmul %6, %w3 loc("classifier")
  func.return %7
}
