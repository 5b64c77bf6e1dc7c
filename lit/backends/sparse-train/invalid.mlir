// RUN: dnn-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<1x2x6x6xf32>, %w: tensor<4x2x3x3xf32>) {
  // expected-error @+1 {{takes these operands: input, weight, bias; but found 2}}
  %0 = sparse_train.forward %x, %w {bias}
  func.return
}

// -----

func.func @main(%x: tensor<1x3x6x6xf32>, %w: tensor<4x2x3x3xf32>) {
  // expected-error @+1 {{needs tensor<1x2x6x6xf32> as its input, but found tensor<1x3x6x6xf32>}}
  %0 = sparse_train.forward %x, %w
  func.return
}

// -----

func.func @main(%x: tensor<1x2x6x6xf32>, %w: tensor<4x2x3x3xf32>) {
  // expected-error @+1 {{has a stride other than 1 or 2}}
  %0 = sparse_train.forward %x, %w {stride = 3}
  func.return
}

// -----

func.func @main(%g: tensor<2x4xf32>, %x: tensor<2x3xf32>) {
  // expected-error @+1 {{which the stage 'weight-gradient' has no use for}}
  %0 = sparse_train.weight_gradient %g, %x {linear, relu, shape = [4, 3]}
  func.return
}

// -----

func.func @main(%g: tensor<2x4xf32>, %w: tensor<4x3xf32>) {
  // expected-error @+1 {{needs 2 × 3 channels in its input-gradient, but found the shape [2, 5]}}
  %0 = sparse_train.backward %g, %w {linear, shape = [2, 5]}
  func.return
}

// -----

func.func @main(%g: tensor<8xf32>, %history: tensor<4xf32>) {
  // expected-error @+1 {{the rate of pruning must be from 0 to below 1}}
  %0 = train.prune_history %g, %history {rate = 1.0}
  func.return
}
