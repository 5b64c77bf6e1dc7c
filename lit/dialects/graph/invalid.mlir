// RUN: dnn-opt %s --split-input-file --verify-diagnostics

func.func @not_a_tensor(%a: f32) {
  // expected-error @+1 {{expected a tensor, but found f32}}
  %0 = graph.exp %a
  func.return
}

// -----

func.func @encoded(%a: tensor<2x2xf32, #tensor.layout<order = [1, 0]>>) {
  // expected-error @+1 {{takes tensors with no encoding}}
  %0 = graph.exp %a
  func.return
}

// -----

func.func @operand_count(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{expected 2 operands, but found 1}}
  %0 = graph.matmul %a
  func.return
}

// -----

func.func @result_too_large(%a: tensor<2097152x1xf32>, %b: tensor<2097152xf32>) {
  // expected-error @+1 {{has more than 2^40 elements}}
  %0 = graph.add %a, %b
  func.return
}

// -----

func.func @constant_operand(%a: tensor<2xf32>) {
  // expected-error @+1 {{expected 0 operands, but found 1}}
  %0 = graph.constant %a {value = dense<1.0> : tensor<2xf32>}
  func.return
}

// -----

func.func @constant_value() {
  // expected-error @+1 {{expected dense elements, but found 1.0}}
  %0 = graph.constant {value = 1.0}
  func.return
}

// -----

func.func @seeded_operand(%a: tensor<2xf32>) {
  // expected-error @+1 {{expected 0 operands}}
  %0 = graph.seeded %a {seed = 1, of = tensor<2xf32>}
  func.return
}

// -----

func.func @seeded_integers() {
  // expected-error @+1 {{takes floats, but found tensor<2xi32>}}
  %0 = graph.seeded {seed = 1, of = tensor<2xi32>}
  func.return
}

// -----

func.func @arity(%a: tensor<2xf32>) {
  // expected-error @+1 {{expected 2 operands, but found 1}}
  %0 = graph.add %a
  func.return
}

// -----

func.func @no_operands() {
  // expected-error @+1 {{expected 1 operand, but found 0}}
  %0 = graph.exp
  func.return
}

// -----

func.func @mixed(%a: tensor<2xf32>, %b: tensor<2xf16>) {
  // expected-error @+1 {{mixes the element types f32 and f16}}
  %0 = graph.add %a, %b
  func.return
}

// -----

func.func @shapes(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{cannot broadcast the shapes [2] and [3]}}
  %0 = graph.add %a, %b
  func.return
}

// -----

func.func @numbers(%a: tensor<2xi1>, %b: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, but found bool}}
  %0 = graph.add %a, %b
  func.return
}

// -----

func.func @floats(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, but found i32}}
  %0 = graph.exp %a
  func.return
}

// -----

func.func @integers(%a: tensor<2xi1>, %b: tensor<2xi1>) {
  // expected-error @+1 {{takes integers, but found bool}}
  %0 = graph.shl %a, %b
  func.return
}

// -----

func.func @bits(%a: tensor<2xf32>) {
  // expected-error @+1 {{takes integers or booleans, but found f32}}
  %0 = graph.not %a
  func.return
}

// -----

func.func @condition(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // expected-error @+1 {{needs a boolean condition, but found f32}}
  %0 = graph.select %a, %b, %c
  func.return
}

// -----

func.func @bitcast_size(%a: tensor<2xf32>) {
  // expected-error @+1 {{cannot read the bits of f32 as i64}}
  %0 = graph.bitcast %a {to = i64}
  func.return
}

// -----

func.func @bitcast_to_bool(%a: tensor<2xi8>) {
  // expected-error @+1 {{cannot read the bits of i8 as bool}}
  %0 = graph.bitcast %a {to = i1}
  func.return
}

// -----

func.func @cast_to_nothing(%a: tensor<2xf32>) {
  // expected-error @+1 {{attribute 'to' is missing}}
  %0 = graph.cast %a
  func.return
}

// -----

func.func @cast_to_index(%a: tensor<2xf32>) {
  // expected-error @+1 {{expected an element type, but found index}}
  %0 = graph.cast %a {to = index}
  func.return
}

// -----

func.func @needless_attribute(%a: tensor<2xf32>) {
  // expected-error @+1 {{unknown attribute 'to'; there are none}}
  %0 = graph.exp %a {to = f32}
  func.return
}

// -----

func.func @batch_norm_mixed(%a: tensor<1x2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>, %d: tensor<2xf32>, %e: tensor<2xf16>) {
  // expected-error @+1 {{mixes the element types}}
  %0 = graph.batch_norm %a, %b, %c, %d, %e {epsilon = 0.1}
  func.return
}

// -----

func.func @batch_norm_integers(%a: tensor<1x2xi8>, %b: tensor<2xi8>, %c: tensor<2xi8>, %d: tensor<2xi8>, %e: tensor<2xi8>) {
  // expected-error @+1 {{takes floats}}
  %0 = graph.batch_norm %a, %b, %c, %d, %e {epsilon = 0.1}
  func.return
}

// -----

func.func @batch_norm_rank(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>, %d: tensor<2xf32>, %e: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1, but tensor<2xf32> has rank 1}}
  %0 = graph.batch_norm %a, %b, %c, %d, %e {epsilon = 0.1}
  func.return
}

// -----

func.func @batch_norm_channels(%a: tensor<1x2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>, %d: tensor<3xf32>, %e: tensor<2xf32>) {
  // expected-error @+1 {{needs one parameter for each of 2 channels}}
  %0 = graph.batch_norm %a, %b, %c, %d, %e {epsilon = 0.1}
  func.return
}

// -----

func.func @gather_axis(%a: tensor<2xf32>, %b: tensor<2xi64>) {
  // expected-error @+1 {{has axis 1}}
  %0 = graph.gather %a, %b {axis = 1}
  func.return
}

// -----

func.func @gather_indices(%a: tensor<2xf32>, %b: tensor<2xi32>) {
  // expected-error @+1 {{takes indices of i64, but found tensor<2xi32>}}
  %0 = graph.gather %a, %b {axis = 0}
  func.return
}

// -----

func.func @scatter_mixed(%a: tensor<4xf32>, %b: tensor<2xi64>, %c: tensor<2xf16>) {
  // expected-error @+1 {{mixes the element types}}
  %0 = graph.scatter %a, %b, %c
  func.return
}

// -----

func.func @scatter_combiner(%a: tensor<4xi1>, %b: tensor<2xi64>, %c: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers}}
  %0 = graph.scatter %a, %b, %c {combiner = "add"}
  func.return
}

// -----

func.func @scatter_rank(%a: tensor<f32>, %b: tensor<2xi64>, %c: tensor<2xf32>) {
  // expected-error @+1 {{has axis 0, but tensor<f32> has rank 0}}
  %0 = graph.scatter %a, %b, %c
  func.return
}

// -----

func.func @scatter_indices(%a: tensor<4xf32>, %b: tensor<2xi32>, %c: tensor<2xf32>) {
  // expected-error @+1 {{takes indices of i64}}
  %0 = graph.scatter %a, %b, %c
  func.return
}

// -----

func.func @scatter_index_rank(%a: tensor<4xf32>, %b: tensor<2x1xi64>, %c: tensor<2xf32>) {
  // expected-error @+1 {{needs a list of indices}}
  %0 = graph.scatter %a, %b, %c
  func.return
}

// -----

func.func @scatter_rows(%a: tensor<4x3xf32>, %b: tensor<2xi64>, %c: tensor<2x2xf32>) {
  // expected-error @+1 {{a row of tensor<4x3xf32> for each}}
  %0 = graph.scatter %a, %b, %c
  func.return
}

// -----

func.func @wrap_index(%a: tensor<2xf32>) {
  // expected-error @+1 {{takes indices of i64}}
  %0 = graph.wrap_index %a {size = 2}
  func.return
}

// -----

func.func @arg_sort_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1}}
  %0 = graph.arg_sort %a {axis = 1}
  func.return
}

// -----

func.func @matmul_rank(%a: tensor<2xf32>, %b: tensor<2x2xf32>) {
  // expected-error @+1 {{needs matrices}}
  %0 = graph.matmul %a, %b
  func.return
}

// -----

func.func @matmul_depth(%a: tensor<2x3xf32>, %b: tensor<2x2xf32>) {
  // expected-error @+1 {{needs matrices}}
  %0 = graph.matmul %a, %b
  func.return
}

// -----

func.func @matmul_batch(%a: tensor<2x1x1xf32>, %b: tensor<3x1x1xf32>) {
  // expected-error @+1 {{cannot broadcast the shapes [2] and [3]}}
  %0 = graph.matmul %a, %b
  func.return
}

// -----

func.func @matmul_mixed(%a: tensor<1x1xf32>, %b: tensor<1x1xf64>) {
  // expected-error @+1 {{mixes the element types}}
  %0 = graph.matmul %a, %b
  func.return
}

// -----

func.func @matmul_booleans(%a: tensor<1x1xi1>, %b: tensor<1x1xi1>) {
  // expected-error @+1 {{takes numbers}}
  %0 = graph.matmul %a, %b
  func.return
}

// -----

func.func @conv_rank(%a: tensor<1x2xf32>, %b: tensor<1x2xf32>) {
  // expected-error @+1 {{of one rank, 3 or more}}
  %0 = graph.conv %a, %b
  func.return
}

// -----

func.func @conv_ranks(%a: tensor<1x2x4xf32>, %b: tensor<1x2xf32>) {
  // expected-error @+1 {{of one rank, 3 or more}}
  %0 = graph.conv %a, %b
  func.return
}

// -----

func.func @conv_channels(%a: tensor<1x2x4xf32>, %b: tensor<1x3x1xf32>) {
  // expected-error @+1 {{in 1 group(s) to 2 channels}}
  %0 = graph.conv %a, %b
  func.return
}

// -----

func.func @conv_no_groups(%a: tensor<1x0x4xf32>, %b: tensor<1x3x1xf32>) {
  // expected-error @+1 {{in 0 group(s)}}
  %0 = graph.conv %a, %b {groups = 0}
  func.return
}

// -----

func.func @conv_filters(%a: tensor<1x2x4xf32>, %b: tensor<3x1x1xf32>) {
  // expected-error @+1 {{in 2 group(s)}}
  %0 = graph.conv %a, %b {groups = 2}
  func.return
}

// -----

func.func @conv_strides(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{needs 1 entries in 'strides', but found 2}}
  %0 = graph.conv %a, %b {strides = [1, 1]}
  func.return
}

// -----

func.func @conv_dilations(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{entries in 'dilations'}}
  %0 = graph.conv %a, %b {dilations = [1, 1]}
  func.return
}

// -----

func.func @conv_pads(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{needs 2 entries in 'pads', but found 1}}
  %0 = graph.conv %a, %b {pads = [1]}
  func.return
}

// -----

func.func @conv_negative_pad(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{expected an integer from 0 to 2^48, but found -1}}
  %0 = graph.conv %a, %b {pads = [-1, 0]}
  func.return
}

// -----

func.func @conv_zero_stride(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{from 1 to 2^24}}
  %0 = graph.conv %a, %b {strides = [0]}
  func.return
}

// -----

func.func @conv_empty_window(%a: tensor<1x1x4xf32>, %b: tensor<1x1x0xf32>) {
  // expected-error @+1 {{from 1 to 2^24}}
  %0 = graph.conv %a, %b
  func.return
}

// -----

func.func @conv_wide_window(%a: tensor<1x1x4xf32>, %b: tensor<1x1x3xf32>) {
  // expected-error @+1 {{has a window of 5 on a padded axis of only 4}}
  %0 = graph.conv %a, %b {dilations = [2]}
  func.return
}

// -----

func.func @conv_mixed(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf16>) {
  // expected-error @+1 {{mixes the element types}}
  %0 = graph.conv %a, %b
  func.return
}

// -----

func.func @conv_transpose_rank(%a: tensor<1x1x4xf32>, %b: tensor<1xf32>) {
  // expected-error @+1 {{of one rank, 3 or more}}
  %0 = graph.conv_transpose %a, %b {sizes = [4], offsets = [0]}
  func.return
}

// -----

func.func @conv_transpose_channels(%a: tensor<1x2x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{in 1 group(s) to 2 channels}}
  %0 = graph.conv_transpose %a, %b {sizes = [4], offsets = [0]}
  func.return
}

// -----

func.func @conv_transpose_no_groups(%a: tensor<1x2x4xf32>, %b: tensor<2x1x1xf32>) {
  // expected-error @+1 {{in 0 group(s)}}
  %0 = graph.conv_transpose %a, %b {sizes = [4], offsets = [0], groups = 0}
  func.return
}

// -----

func.func @conv_transpose_groups(%a: tensor<1x3x4xf32>, %b: tensor<3x1x1xf32>) {
  // expected-error @+1 {{in 2 group(s)}}
  %0 = graph.conv_transpose %a, %b {sizes = [4], offsets = [0], groups = 2}
  func.return
}

// -----

func.func @conv_transpose_strides(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{from 1 to 2^24}}
  %0 = graph.conv_transpose %a, %b {sizes = [4], offsets = [0], strides = [0]}
  func.return
}

// -----

func.func @conv_transpose_sizes(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{entries in 'sizes'}}
  %0 = graph.conv_transpose %a, %b {sizes = [], offsets = [0]}
  func.return
}

// -----

func.func @conv_transpose_offsets(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{entries in 'offsets'}}
  %0 = graph.conv_transpose %a, %b {sizes = [4], offsets = []}
  func.return
}

// -----

func.func @conv_transpose_far(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf32>) {
  // expected-error @+1 {{needs offsets from -2^48 to 2^48}}
  %0 = graph.conv_transpose %a, %b {sizes = [4], offsets = [-9223372036854775808]}
  func.return
}

// -----

func.func @conv_transpose_mixed(%a: tensor<1x1x4xf32>, %b: tensor<1x1x1xf16>) {
  // expected-error @+1 {{mixes the element types}}
  %0 = graph.conv_transpose %a, %b {sizes = [4], offsets = [0]}
  func.return
}

// -----

func.func @reshape_count(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot arrange the 6 elements of tensor<2x3xf32> as [5]}}
  %0 = graph.reshape %a {shape = [5]}
  func.return
}

// -----

func.func @reshape_overflow(%a: tensor<0xf32>) {
  // expected-error @+1 {{has more than 2^40 elements}}
  %0 = graph.reshape %a {shape = [4294967296, 4294967296]}
  func.return
}

// -----

func.func @reshape_rank(%a: tensor<1xf32>) {
  // expected-error @+1 {{a tensor has at most 32 axes, not 33}}
  %0 = graph.reshape %a {shape = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]}
  func.return
}

// -----

func.func @transpose(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{needs a permutation of the axes}}
  %0 = graph.transpose %a {order = [0, 0]}
  func.return
}

// -----

func.func @broadcast(%a: tensor<2xf32>) {
  // expected-error @+1 {{cannot broadcast tensor<2xf32> to [1]}}
  %0 = graph.broadcast %a {shape = [1]}
  func.return
}

// -----

func.func @slice_starts(%a: tensor<4xf32>) {
  // expected-error @+1 {{entries in 'starts'}}
  %0 = graph.slice %a {starts = [], sizes = [1], steps = [1]}
  func.return
}

// -----

func.func @slice_sizes(%a: tensor<4xf32>) {
  // expected-error @+1 {{entries in 'sizes'}}
  %0 = graph.slice %a {starts = [0], sizes = [], steps = [1]}
  func.return
}

// -----

func.func @slice_steps(%a: tensor<4xf32>) {
  // expected-error @+1 {{entries in 'steps'}}
  %0 = graph.slice %a {starts = [0], sizes = [1], steps = []}
  func.return
}

// -----

func.func @slice_past_the_end(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches position 4 of axis 0, which has size 4}}
  %0 = graph.slice %a {starts = [0], sizes = [3], steps = [2]}
  func.return
}

// -----

func.func @slice_before_the_start(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches position -1}}
  %0 = graph.slice %a {starts = [1], sizes = [3], steps = [-1]}
  func.return
}

// -----

func.func @pad_low(%a: tensor<4xf32>) {
  // expected-error @+1 {{entries in 'low'}}
  %0 = graph.pad %a {low = [], high = [0], value = 0.0 : f32}
  func.return
}

// -----

func.func @pad_high(%a: tensor<4xf32>) {
  // expected-error @+1 {{entries in 'high'}}
  %0 = graph.pad %a {low = [0], high = [], value = 0.0 : f32}
  func.return
}

// -----

func.func @pad_value(%a: tensor<4xf32>) {
  // expected-error @+1 {{cannot pad tensor<4xf32> with a value of f64}}
  %0 = graph.pad %a {low = [0], high = [0], value = 0.0}
  func.return
}

// -----

func.func @concat_nothing() {
  // expected-error @+1 {{needs at least one operand}}
  %0 = graph.concat {axis = 0}
  func.return
}

// -----

func.func @concat_mixed(%a: tensor<2xf32>, %b: tensor<2xi32>) {
  // expected-error @+1 {{mixes the element types}}
  %0 = graph.concat %a, %b {axis = 0}
  func.return
}

// -----

func.func @concat_axis(%a: tensor<2x2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1, but tensor<2xf32> has rank 1}}
  %0 = graph.concat %a, %b {axis = 1}
  func.return
}

// -----

func.func @concat_shapes(%a: tensor<2x2xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot join tensor<2x2xf32> and tensor<2x3xf32> along axis 0}}
  %0 = graph.concat %a, %b {axis = 0}
  func.return
}

// -----

func.func @pool_unknown_combiner(%a: tensor<1x1x4xf32>) {
  // expected-error @+1 {{expected one of ["add", "mul", "max", "min"], but found "mean"}}
  %0 = graph.pool %a {combiner = "mean", sizes = [2]}
  func.return
}

// -----

func.func @pool_combiner(%a: tensor<1x1x4xi1>) {
  // expected-error @+1 {{takes numbers}}
  %0 = graph.pool %a {combiner = "add", sizes = [2]}
  func.return
}

// -----

func.func @pool_rank(%a: tensor<1x4xf32>) {
  // expected-error @+1 {{needs an input of rank 3}}
  %0 = graph.pool %a {combiner = "max", sizes = [2]}
  func.return
}

// -----

func.func @pool_wide_window(%a: tensor<1x1x4xf32>) {
  // expected-error @+1 {{has a window of 5}}
  %0 = graph.pool %a {combiner = "max", sizes = [5]}
  func.return
}

// -----

func.func @pool_taps(%a: tensor<1x1x1x1xf32>) {
  // expected-error @+1 {{of more than 2^40 taps}}
  %0 = graph.pool %a {combiner = "max", sizes = [2097152, 2097152], pads = [2097152, 2097152, 0, 0]}
  func.return
}

// -----

func.func @reduce_combiner(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers}}
  %0 = graph.reduce %a {combiner = "mul", axes = [0]}
  func.return
}

// -----

func.func @reduce_order(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{needs distinct axes in ascending order}}
  %0 = graph.reduce %a {combiner = "add", axes = [1, 1]}
  func.return
}

// -----

func.func @reduce_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1}}
  %0 = graph.reduce %a {combiner = "add", axes = [1]}
  func.return
}

// -----

func.func @arg_reduce_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1}}
  %0 = graph.arg_reduce %a {combiner = "max", axis = 1}
  func.return
}

// -----

func.func @arg_reduce_combiner(%a: tensor<2xf32>) {
  // expected-error @+1 {{needs the combiner "max" or "min"}}
  %0 = graph.arg_reduce %a {combiner = "add", axis = 0}
  func.return
}

// -----

func.func @arg_reduce_empty(%a: tensor<0xf32>) {
  // expected-error @+1 {{has no element to choose}}
  %0 = graph.arg_reduce %a {combiner = "max", axis = 0}
  func.return
}

// -----

func.func @scan_combiner(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers}}
  %0 = graph.scan %a {combiner = "add", axis = 0}
  func.return
}

// -----

func.func @scan_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1}}
  %0 = graph.scan %a {combiner = "add", axis = 1}
  func.return
}

// -----

func.func @softmax_integers(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats}}
  %0 = graph.softmax %a {axis = 0}
  func.return
}

// -----

func.func @softmax_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1}}
  %0 = graph.softmax %a {axis = 1}
  func.return
}

// -----

func.func @normalize_integers(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats}}
  %0 = graph.normalize %a {axis = 0, epsilon = 0.1}
  func.return
}

// -----

func.func @normalize_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1}}
  %0 = graph.normalize %a {axis = 1, epsilon = 0.1}
  func.return
}

// -----

func.func @conv_gradient_of_integers(%a: tensor<1x1x2xi32>) {
  // expected-error @+1 {{takes floats}}
  %0 = graph.conv_gradient %a, %a {sizes = [1], offsets = [0]}
  func.return
}

// -----

func.func @seeded_in_a_layout() {
  // expected-error @+1 {{gives a tensor with no encoding}}
  %0 = graph.seeded {seed = 1, of = tensor<2x2xf32, #tensor.layout<order = [1, 0]>>}
  func.return
}
