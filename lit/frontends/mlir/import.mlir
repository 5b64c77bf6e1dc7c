// Each function is raised to the `graph` op that the compiler's rules know, with no movement left around it.

// RUN: dnn-mlir import %s --function layer | FileCheck %s --check-prefix=LAYER
// RUN: dnn-mlir import %s --function grouped | FileCheck %s --check-prefix=GROUPED
// RUN: dnn-mlir import %s --function channels_last | FileCheck %s --check-prefix=LAST
// RUN: dnn-mlir import %s --function generic_product | FileCheck %s --check-prefix=PRODUCT
// RUN: dnn-mlir import %s --function shared_weight --shape input0=3x5x4 | FileCheck %s --check-prefix=SHARED
// RUN: dnn-mlir import %s --function softmax | FileCheck %s --check-prefix=SOFTMAX
// RUN: dnn-mlir import %s --function embedding | FileCheck %s --check-prefix=EMBEDDING
// RUN: dnn-mlir import %s --function inserts | FileCheck %s --check-prefix=INSERTS
// RUN: dnn-mlir import %s --function transposed | FileCheck %s --check-prefix=TRANSPOSED

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#image = affine_map<(n, c, h, w) -> (n, c, h, w)>

// LAYER: graph.pad %arg0
// LAYER: graph.conv {{.*}}strides = [2, 2]{{.*}}"conv_2d_nchw_fchw:[[@LINE+12]]"
// LAYER: graph.add {{.*}} tensor<1x3x3x3xf32>
// LAYER-NEXT: graph.relu
func.func @layer(%x: tensor<1x2x5x5xf32>, %w: tensor<3x2x3x3xf32>, %b: tensor<3xf32>) -> tensor<1x3x3x3xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<1x2x5x5xf32> to tensor<1x2x7x7xf32>
  %empty = tensor.empty() : tensor<1x3x3x3xf32>
  %bias = linalg.broadcast ins(%b : tensor<3xf32>) outs(%empty : tensor<1x3x3x3xf32>) dimensions = [0, 2, 3]
  // The next op is named after its line.
  %y = linalg.conv_2d_nchw_fchw {strides = dense<2> : vector<2xi64>}
    ins(%padded, %w : tensor<1x2x7x7xf32>, tensor<3x2x3x3xf32>) outs(%bias : tensor<1x3x3x3xf32>) -> tensor<1x3x3x3xf32>
  %z = linalg.generic {indexing_maps = [#image, #image], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
    ins(%y : tensor<1x3x3x3xf32>) outs(%empty : tensor<1x3x3x3xf32>) {
  ^bb0(%in: f32, %out: f32):
    %positive = arith.cmpf ugt, %in, %zero : f32
    %relu = arith.select %positive, %in, %zero : f32
    linalg.yield %relu : f32
  } -> tensor<1x3x3x3xf32>
  return %z : tensor<1x3x3x3xf32>
}

// GROUPED: graph.conv %arg0, {{.*}}groups = 2{{.*}} tensor<1x6x3x3xf32>
// GROUPED-NEXT: func.return
func.func @grouped(%x: tensor<1x4x5x5xf32>, %w: tensor<2x3x2x3x3xf32>) -> tensor<1x6x3x3xf32> {
  %groups = tensor.expand_shape %x [[0], [1, 2], [3], [4]] output_shape [1, 2, 2, 5, 5]
    : tensor<1x4x5x5xf32> into tensor<1x2x2x5x5xf32>
  %zeros = arith.constant dense<0.0> : tensor<1x2x3x3x3xf32>
  %y = linalg.conv_2d_ngchw_gfchw ins(%groups, %w : tensor<1x2x2x5x5xf32>, tensor<2x3x2x3x3xf32>)
    outs(%zeros : tensor<1x2x3x3x3xf32>) -> tensor<1x2x3x3x3xf32>
  %z = tensor.collapse_shape %y [[0], [1, 2], [3], [4]] : tensor<1x2x3x3x3xf32> into tensor<1x6x3x3xf32>
  return %z : tensor<1x6x3x3xf32>
}

// LAST: graph.transpose %arg0 {order = [0, 3, 1, 2]}
// LAST-NEXT: graph.transpose %arg1 {order = [3, 2, 0, 1]}
// LAST-NEXT: graph.conv
// LAST-NEXT: graph.transpose {{.*}} {order = [0, 2, 3, 1]}
func.func @channels_last(%x: tensor<1x5x5x2xf32>, %w: tensor<3x3x2x4xf32>) -> tensor<1x3x3x4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x3x3x4xf32>
  %y = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<1x5x5x2xf32>, tensor<3x3x2x4xf32>)
    outs(%zeros : tensor<1x3x3x4xf32>) -> tensor<1x3x3x4xf32>
  return %y : tensor<1x3x3x4xf32>
}

// PRODUCT: %[[B:.*]] = graph.transpose %arg1
// PRODUCT-NEXT: graph.matmul %arg0, %[[B]]
// PRODUCT-NEXT: func.return
func.func @generic_product(%a: tensor<2x3xf32>, %b: tensor<4x3xf32>) -> tensor<2x4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x4xf32>
  %y = linalg.generic {
    indexing_maps = [affine_map<(k, n, m) -> (n, k)>, affine_map<(k, n, m) -> (m, k)>, affine_map<(k, n, m) -> (m, n)>],
    iterator_types = ["reduction", "parallel", "parallel"]
  } ins(%b, %a : tensor<4x3xf32>, tensor<2x3xf32>) outs(%zeros : tensor<2x4xf32>) {
  ^bb0(%right: f32, %left: f32, %sum: f32):
    %product = arith.mulf %right, %left : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// The arithmetic on shapes is gone, and so is the copy of the weight for each of the batch.
// SHARED: func.func @main(%arg0: tensor<3x5x4xf32>
// SHARED-NEXT: graph.matmul %arg0, %arg1 : tensor<3x5x2xf32>
// SHARED-NEXT: func.return
func.func @shared_weight(%x: tensor<?x?x4xf32>, %w: tensor<4x2xf32>) -> tensor<?x?x2xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %batch = tensor.dim %x, %c0 : tensor<?x?x4xf32>
  %rows = tensor.dim %x, %c1 : tensor<?x?x4xf32>
  %positive = arith.cmpi sgt, %batch, %c0 : index
  cf.assert %positive, "an empty batch"
  %room = tensor.empty(%batch) : tensor<?x4x2xf32>
  %copies = linalg.broadcast ins(%w : tensor<4x2xf32>) outs(%room : tensor<?x4x2xf32>) dimensions = [0]
  %zeros = tensor.splat %zero[%batch, %rows] : tensor<?x?x2xf32>
  %y = linalg.batch_matmul ins(%x, %copies : tensor<?x?x4xf32>, tensor<?x4x2xf32>)
    outs(%zeros : tensor<?x?x2xf32>) -> tensor<?x?x2xf32>
  return %y : tensor<?x?x2xf32>
}

// SOFTMAX: func.func
// SOFTMAX-NEXT: graph.softmax %arg0 {axis = 1}
// SOFTMAX-NEXT: func.return
func.func @softmax(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %lowest = arith.constant dense<0xFF800000> : tensor<2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2xf32>
  %max = linalg.reduce { arith.maximumf } ins(%x : tensor<2x3xf32>) outs(%lowest : tensor<2xf32>) dimensions = [1]
  %powers = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
    ins(%max : tensor<2xf32>) outs(%x : tensor<2x3xf32>) {
  ^bb0(%greatest: f32, %in: f32):
    %shifted = arith.subf %in, %greatest : f32
    %power = math.exp %shifted : f32
    linalg.yield %power : f32
  } -> tensor<2x3xf32>
  %sum = linalg.reduce { arith.addf } ins(%powers : tensor<2x3xf32>) outs(%zeros : tensor<2xf32>) dimensions = [1]
  %sums = linalg.broadcast ins(%sum : tensor<2xf32>) outs(%x : tensor<2x3xf32>) dimensions = [1]
  %y = arith.divf %powers, %sums : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// EMBEDDING: graph.gather %arg0, %arg1 {axis = 0} : tensor<3x4xf32>
// EMBEDDING-NEXT: func.return
func.func @embedding(%table: tensor<9x4xf32>, %ids: tensor<3xi64>) -> tensor<3x4xf32> {
  %empty = tensor.empty() : tensor<3x4xf32>
  %y = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
    ins(%ids : tensor<3xi64>) outs(%empty : tensor<3x4xf32>) {
  ^bb0(%id: i64, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %element = tensor.extract %table[%row, %column] : tensor<9x4xf32>
    linalg.yield %element : f32
  } -> tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}

// INSERTS: func.func
// INSERTS-NEXT: graph.concat %arg0, %arg1, %arg0 {axis = 1}
// INSERTS-NEXT: func.return
func.func @inserts(%a: tensor<2x1xf32>, %b: tensor<2x3xf32>) -> tensor<2x5xf32> {
  %0 = tensor.empty() : tensor<2x5xf32>
  %1 = tensor.insert_slice %a into %0[0, 0] [2, 1] [1, 1] : tensor<2x1xf32> into tensor<2x5xf32>
  %2 = tensor.insert_slice %b into %1[0, 1] [2, 3] [1, 1] : tensor<2x3xf32> into tensor<2x5xf32>
  %3 = tensor.insert_slice %a into %2[0, 4] [2, 1] [1, 1] : tensor<2x1xf32> into tensor<2x5xf32>
  return %3 : tensor<2x5xf32>
}

// TRANSPOSED: graph.conv_transpose %arg0, {{.*}}sizes = [7], offsets = [1], strides = [2]
func.func @transposed(%x: tensor<1x2x4xf32>, %w: tensor<3x2x3xf32>) -> tensor<1x3x7xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x2x9xf32>
  %init = arith.constant dense<0.0> : tensor<1x3x7xf32>
  %spread = tensor.insert_slice %x into %zeros[0, 0, 1] [1, 2, 4] [1, 1, 2] : tensor<1x2x4xf32> into tensor<1x2x9xf32>
  %y = linalg.conv_1d_ncw_fcw ins(%spread, %w : tensor<1x2x9xf32>, tensor<3x2x3xf32>)
    outs(%init : tensor<1x3x7xf32>) -> tensor<1x3x7xf32>
  return %y : tensor<1x3x7xf32>
}
