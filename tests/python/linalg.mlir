// Programs that `test_mlir.py` runs both through upstream and, once imported, through dnnc.

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

func.func @windows(
  %x: tensor<2x7x6x3xf32>, %w: tensor<2x3x3x4xf32>, %y: tensor<2x3x2x4xf32>,
  %m: tensor<2x3x3x2xf32>, %z: tensor<2x6x4x3x2xf32>, %p: tensor<2x3x2x3xf32>, %line: tensor<9xf32>, %taps: tensor<3xf32>
) -> (tensor<2x3x2x4xf32>, tensor<2x6x4x3x2xf32>, tensor<2x3x2x3xf32>, tensor<3xf32>) {
  %0 = linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : vector<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}
    ins(%x, %w : tensor<2x7x6x3xf32>, tensor<2x3x3x4xf32>) outs(%y : tensor<2x3x2x4xf32>) -> tensor<2x3x2x4xf32>
  %1 = linalg.depthwise_conv_2d_nhwc_hwcm {strides = dense<1> : vector<2xi64>, dilations = dense<1> : vector<2xi64>}
    ins(%x, %m : tensor<2x7x6x3xf32>, tensor<2x3x3x2xf32>) outs(%z : tensor<2x6x4x3x2xf32>) -> tensor<2x6x4x3x2xf32>
  %window = tensor.empty() : tensor<2x2xf32>
  %2 = linalg.pooling_nhwc_min {strides = dense<2> : vector<2xi64>, dilations = dense<1> : vector<2xi64>}
    ins(%x, %window : tensor<2x7x6x3xf32>, tensor<2x2xf32>) outs(%p : tensor<2x3x2x3xf32>) -> tensor<2x3x2x3xf32>
  %3 = linalg.conv_1d ins(%line, %taps : tensor<9xf32>, tensor<3xf32>) outs(%taps : tensor<3xf32>) -> tensor<3xf32>
  return %0, %1, %2, %3 : tensor<2x3x2x4xf32>, tensor<2x6x4x3x2xf32>, tensor<2x3x2x3xf32>, tensor<3xf32>
}

func.func @products(%a: tensor<2x3x4xf32>, %b: tensor<2x4x5xf32>, %c: tensor<3x5xf32>, %d: tensor<5x2x3xf32>, %v: tensor<5xf32>, %u: tensor<3xf32>, %s: tensor<f32>)
  -> (tensor<3x5xf32>, tensor<5x2x3xf32>, tensor<3xf32>, tensor<5xf32>, tensor<f32>) {
  %0 = linalg.batch_reduce_matmul ins(%a, %b : tensor<2x3x4xf32>, tensor<2x4x5xf32>) outs(%c : tensor<3x5xf32>) -> tensor<3x5xf32>
  %1 = linalg.contract
    indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>, affine_map<(b, m, n, k) -> (b, k, n)>, affine_map<(b, m, n, k) -> (n, b, m)>]
    ins(%a, %b : tensor<2x3x4xf32>, tensor<2x4x5xf32>) outs(%d : tensor<5x2x3xf32>) -> tensor<5x2x3xf32>
  %2 = linalg.matvec ins(%c, %v : tensor<3x5xf32>, tensor<5xf32>) outs(%u : tensor<3xf32>) -> tensor<3xf32>
  %3 = linalg.vecmat ins(%u, %c : tensor<3xf32>, tensor<3x5xf32>) outs(%v : tensor<5xf32>) -> tensor<5xf32>
  %4 = linalg.dot ins(%v, %3 : tensor<5xf32>, tensor<5xf32>) outs(%s : tensor<f32>) -> tensor<f32>
  return %0, %1, %2, %3, %4 : tensor<3x5xf32>, tensor<5x2x3xf32>, tensor<3xf32>, tensor<5xf32>, tensor<f32>
}

func.func @quantized(%a: tensor<3x4xi8>, %b: tensor<4x2xi8>, %c: tensor<3x2xi32>, %x: tensor<1x4x4x2xi8>, %w: tensor<2x2x2x3xi8>, %y: tensor<1x3x3x3xi32>, %p: tensor<1x3x3x2xi8>)
  -> (tensor<3x2xi32>, tensor<1x3x3x3xi32>, tensor<1x3x3x2xi8>) {
  %left = arith.constant 3 : i32
  %right = arith.constant -2 : i32
  %0 = linalg.quantized_matmul ins(%a, %b, %left, %right : tensor<3x4xi8>, tensor<4x2xi8>, i32, i32) outs(%c : tensor<3x2xi32>) -> tensor<3x2xi32>
  %1 = linalg.conv_2d_nhwc_hwcf_q {strides = dense<1> : vector<2xi64>, dilations = dense<1> : vector<2xi64>}
    ins(%x, %w, %left, %right : tensor<1x4x4x2xi8>, tensor<2x2x2x3xi8>, i32, i32) outs(%y : tensor<1x3x3x3xi32>) -> tensor<1x3x3x3xi32>
  %window = tensor.empty() : tensor<2x2xi8>
  %2 = linalg.pooling_nhwc_max_unsigned {strides = dense<1> : vector<2xi64>, dilations = dense<1> : vector<2xi64>}
    ins(%x, %window : tensor<1x4x4x2xi8>, tensor<2x2xi8>) outs(%p : tensor<1x3x3x2xi8>) -> tensor<1x3x3x2xi8>
  return %0, %1, %2 : tensor<3x2xi32>, tensor<1x3x3x3xi32>, tensor<1x3x3x2xi8>
}

// The position of a maximum, which may be the initial value, and a polynomial, which no combiner computes.
func.func @reductions(%x: tensor<6x3xf32>, %first: tensor<6xf32>, %none: tensor<6xi64>) -> (tensor<6xf32>, tensor<6xi64>, tensor<6xf32>) {
  %0:2 = linalg.generic {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}
    ins(%x : tensor<6x3xf32>) outs(%first, %none : tensor<6xf32>, tensor<6xi64>) {
  ^bb0(%in: f32, %best: f32, %place: i64):
    %index = linalg.index 1 : index
    %here = arith.index_cast %index : index to i64
    %wins = arith.cmpf ogt, %in, %best : f32
    %greater = arith.maximumf %in, %best : f32
    %chosen = arith.select %wins, %here, %place : i64
    linalg.yield %greater, %chosen : f32, i64
  } -> (tensor<6xf32>, tensor<6xi64>)
  %1 = linalg.generic {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}
    ins(%x, %first : tensor<6x3xf32>, tensor<6xf32>) outs(%0#0 : tensor<6xf32>) {
  ^bb0(%coefficient: f32, %at: f32, %sum: f32):
    %next = math.fma %sum, %at, %coefficient : f32
    linalg.yield %next : f32
  } -> tensor<6xf32>
  return %0#0, %0#1, %1 : tensor<6xf32>, tensor<6xi64>, tensor<6xf32>
}

// A diagonal, a reversal, a division, and a read that only a branch keeps in range.
func.func @indices(%x: tensor<4x4xf32>, %at: tensor<4xi32>) -> tensor<4x8xf32> {
  %four = arith.constant 4 : index
  %empty = tensor.empty() : tensor<4x8xf32>
  %0 = linalg.generic {
    indexing_maps = [
      affine_map<(i, j) -> (i, i)>, affine_map<(i, j) -> (3 - i, 2)>, affine_map<(i, j) -> (j floordiv 2, (i + j) mod 4)>, #row, #all
    ],
    iterator_types = ["parallel", "parallel"]
  } ins(%x, %x, %x, %at : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4xi32>) outs(%empty : tensor<4x8xf32>) {
  ^bb0(%a: f32, %b: f32, %c: f32, %given: i32, %out: f32):
    %j = linalg.index 1 : index
    %offset = arith.index_cast %given : i32 to index
    %i = affine.apply affine_map<(j)[offset] -> (offset mod 4)>(%j)[%offset]
    %inside = arith.cmpi ult, %j, %four : index
    %d = scf.if %inside -> f32 {
      %element = tensor.extract %x[%i, %j] : tensor<4x4xf32>
      scf.yield %element : f32
    } else {
      scf.yield %a : f32
    }
    %product = math.fma %a, %b, %c : f32
    %sum = arith.subf %product, %d : f32
    linalg.yield %sum : f32
  } -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

func.func private @first_column(%x: tensor<4x5xf32>) -> tensor<4xf32> {
  %0 = tensor.extract_slice %x[0, 0] [4, 1] [1, 1] : tensor<4x5xf32> to tensor<4xf32>
  return %0 : tensor<4xf32>
}

func.func @slices(%x: tensor<4x5xf32>, %part: tensor<2x2xf32>, %at: tensor<i64>) -> (tensor<4x5xf32>, tensor<4xf32>, tensor<4x5xf32>, tensor<5x7xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %0 = tensor.insert_slice %part into %x[1, 0] [2, 2] [2, 3] : tensor<2x2xf32> into tensor<4x5xf32>
  %1 = call @first_column(%0) : (tensor<4x5xf32>) -> tensor<4xf32>
  %given = tensor.extract %at[] : tensor<i64>
  %signed = arith.index_cast %given : i64 to index
  %row = arith.remui %signed, %c3 : index
  %2 = scf.for %turn = %c0 to %c3 step %c1 iter_args(%carried = %x) -> tensor<4x5xf32> {
    %moved = tensor.extract_slice %0[%turn, %row] [2, 2] [1, 1] : tensor<4x5xf32> to tensor<2x2xf32>
    %next = tensor.insert_slice %moved into %carried[%row, %turn] [2, 2] [1, 1] : tensor<2x2xf32> into tensor<4x5xf32>
    scf.yield %next : tensor<4x5xf32>
  }
  %3 = tensor.pad %x low[1, 0] high[0, 2] {
  ^bb0(%i: index, %j: index):
    %sum = arith.addi %i, %j : index
    %integer = arith.index_cast %sum : index to i32
    %float = arith.sitofp %integer : i32 to f32
    tensor.yield %float : f32
  } : tensor<4x5xf32> to tensor<5x7xf32>
  return %0, %1, %2, %3 : tensor<4x5xf32>, tensor<4xf32>, tensor<4x5xf32>, tensor<5x7xf32>
}
