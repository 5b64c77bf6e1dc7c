// RUN: dnn-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected #tensor.layout<…>}}
func.func @layout_name(%a: tensor<2xf32, #tensor.info<name = "k">>) { func.return }

// -----

// expected-error @+1 {{row-major order is written as no encoding}}
func.func @layout_row_major(%a: tensor<2x2xf32, #tensor.layout<order = [0, 1]>>) { func.return }

// -----

// expected-error @+1 {{this layout is written as #tensor.layout<order = [1, 0]>}}
func.func @layout_spelling(%a: tensor<2x2xf32, #tensor.layout<order = [1, 0], blocks = []>>) { func.return }

// -----

// expected-error @+1 {{a layout needs a permutation of 2 axes}}
func.func @layout_order(%a: tensor<2x2xf32, #tensor.layout<order = [2, 0]>>) { func.return }

// -----

// expected-error @+1 {{expected [axis, size] with a size above 0}}
func.func @layout_empty_block(%a: tensor<2xf32, #tensor.layout<order = [0], blocks = [[0, 0]]>>) { func.return }

// -----

// expected-error @+1 {{block of axis 1 is out of range or repeated}}
func.func @layout_block_axis(%a: tensor<2xf32, #tensor.layout<order = [0], blocks = [[1, 4]]>>) { func.return }

// -----

// expected-error @+1 {{block of axis 0 is out of range or repeated}}
func.func @layout_two_blocks(%a: tensor<2xf32, #tensor.layout<order = [0], blocks = [[0, 4], [0, 2]]>>) { func.return }

// -----

// expected-error @+1 {{has more than 2^40 elements}}
func.func @layout_size(%a: tensor<2x2xf32, #tensor.layout<order = [0, 1], blocks = [[0, 1099511627776]]>>) { func.return }

// -----

func.func @pack_operand(%a: f32) {
  // expected-error @+1 {{expected a tensor}}
  %0 = tensor.pack %a {layout = #tensor.layout<order = []>}
  func.return
}

// -----

func.func @pack_layout(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{a layout needs a permutation of 2 axes}}
  %0 = tensor.pack %a {layout = #tensor.layout<order = [0]>}
  func.return
}

// -----

func.func @view_operand(%a: f32) {
  // expected-error @+1 {{expected a tensor}}
  %0 = tensor.view %a {to = tensor<f32>}
  func.return
}

// -----

func.func @view_size(%a: tensor<3xf32>) {
  // expected-error @+1 {{whose storage differs}}
  %0 = tensor.view %a {to = tensor<3xf32, #tensor.layout<order = [0], blocks = [[0, 4]]>>}
  func.return
}

// -----

func.func @join_size(%a: tensor<3xf32>) {
  // expected-error @+1 {{has operands that store 6 elements, but tensor<7xf32> stores 7}}
  %0 = tensor.join %a, %a {to = tensor<7xf32>}
  func.return
}

// -----

func.func @join_element_type(%a: tensor<3xf32>, %b: tensor<3xi32>) {
  // expected-error @+1 {{cannot read tensor<3xi32> as a part of tensor<6xf32>}}
  %0 = tensor.join %a, %b {to = tensor<6xf32>}
  func.return
}

// -----

func.func @view_element_type(%a: tensor<4xf32>) {
  // expected-error @+1 {{whose storage differs}}
  %0 = tensor.view %a {to = tensor<4xi32>}
  func.return
}

// -----

func.func @concat(%a: tensor<2xf32>, %b: tensor<2x2xf32>) {
  // expected-error @+1 {{cannot join}}
  %0 = tensor.concat %a, %b {axis = 0}
  func.return
}

// -----

func.func @scan(%a: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1}}
  %0 = tensor.scan %a {combiner = "add", axis = 1}
  func.return
}

// -----

func.func @scatter(%a: tensor<4xf32>, %b: tensor<2xi64>, %c: tensor<3xf32>) {
  // expected-error @+1 {{needs a list of indices}}
  %0 = tensor.scatter %a, %b, %c
  func.return
}

// -----

func.func @arg_sort(%a: tensor<2xf32>) {
  // expected-error @+1 {{has axis 1}}
  %0 = tensor.arg_sort %a {axis = 1}
  func.return
}

// -----

func.func @index_operand(%a: i64) {
  // expected-error @+1 {{expected 0 operands}}
  %0 = tensor.index %a {dim = 0}
  func.return
}

// -----

func.func @index_outside() {
  // expected-error @+1 {{must be in a 'tensor.generic'}}
  %0 = tensor.index {dim = 0}
  func.return
}

// -----

func.func @extract_nothing() {
  // expected-error @+1 {{needs a tensor to read}}
  %0 = tensor.extract
  func.return
}

// -----

func.func @extract_scalar(%a: f32) {
  // expected-error @+1 {{expected a tensor}}
  %0 = tensor.extract %a
  func.return
}

// -----

func.func @extract_indices(%a: tensor<2x2xf32>, %b: i64) {
  // expected-error @+1 {{has indices (i64), but needs (i64, i64)}}
  %0 = tensor.extract %a, %b
  func.return
}

// -----

func.func @extract_outside(%a: tensor<2xf32>, %b: i64) {
  // expected-error @+1 {{must be in a 'tensor.generic'}}
  %0 = tensor.extract %a, %b
  func.return
}

// -----

func.func @kernel_operand(%a: f32) {
  // expected-error @+1 {{expected a tensor, but found f32}}
  %0 = tensor.kernel %a {info = #tensor.info<name = "k">} : tensor<4xf32> (%x: tensor<4xf32>) { tensor.yield %x }
  func.return
}

// -----

func.func @kernel_no_result(%a: tensor<4xf32>) {
  // expected-error @+1 {{must have one result, but has 0}}
  tensor.kernel %a {info = #tensor.info<name = "k">} (%x: tensor<4xf32>) { tensor.yield %x }
  func.return
}

// -----

func.func @kernel_scalar_result(%a: tensor<4xf32>) {
  // expected-error @+1 {{expected a tensor, but found f32}}
  %0 = tensor.kernel %a {info = #tensor.info<name = "k">} : f32 (%x: tensor<4xf32>) { tensor.yield %x }
  func.return
}

// -----

func.func @kernel_arguments(%a: tensor<4xf32>) {
  // expected-error @+1 {{has region arguments (tensor<4xi32>), but needs (tensor<4xf32>)}}
  %0 = tensor.kernel %a {info = #tensor.info<name = "k">} : tensor<4xf32> (%x: tensor<4xi32>) { tensor.yield %x }
  func.return
}

// -----

func.func @kernel_yield(%a: tensor<4xf32>) {
  // expected-error @+1 {{has yielded values (tensor<4xf32>), but needs (tensor<5xf32>)}}
  %0 = tensor.kernel %a {info = #tensor.info<name = "k">} : tensor<5xf32> (%x: tensor<4xf32>) { tensor.yield %x }
  func.return
}

// -----

func.func @kernel_in_a_loop(%a: tensor<4xf32>, %n: index) {
  loop.for %n, %n (%i: index) {
    // expected-error @+1 {{must be directly in a function}}
    %0 = tensor.kernel %a {info = #tensor.info<name = "k">} : tensor<4xf32> (%x: tensor<4xf32>) { tensor.yield %x }
    loop.yield
  }
  func.return
}

// -----

func.func @yield() {
  // expected-error @+1 {{must end a 'tensor.kernel' or a 'tensor.generic'}}
  tensor.yield
}

// -----

func.func @generic_operand(%a: f32) {
  // expected-error @+1 {{expected a tensor}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_reads(%a: tensor<4xf32>) {
  // expected-error @+1 {{entries in 'reads'}}
  %0 = tensor.generic %a {parallel = [4], reads = []} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_extents(%a: tensor<4xf32>) {
  // expected-error @+1 {{has more than 2^40 elements}}
  %0 = tensor.generic {parallel = [2097152, 2097152], reads = []} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_points(%a: tensor<4xf32>) {
  // expected-error @+1 {{has more than 2^60 points}}
  %0 = tensor.generic {parallel = [4294967296], reduced = [4294967296], reads = []} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_read_map(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs a map from 1 iterators to an index of tensor<4xf32>}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i, j) -> (i)>]} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_read_range(%a: tensor<4xf32>) {
  // expected-error @+1 {{reads d0 + 1 on an axis of size 4 in tensor<4xf32>, with no padding}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i + 1)>]} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_read_overflow(%a: tensor<4xf32>) {
  // expected-error @+1 {{which can pass 2^52}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i * 4611686018427387904)>], padding = 0.0} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_inner_overflow(%a: tensor<4xf32>) {
  // expected-error @+1 {{which can pass 2^52}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i * 4611686018427387904 mod 3)>]} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_no_combiner(%a: tensor<4xf32>) {
  // expected-error @+1 {{has reduced iterators, so it needs a combiner}}
  %0 = tensor.generic %a {parallel = [4], reduced = [2], reads = [affine_map<(i, j) -> (i)>]} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_reduction_writes(%a: tensor<4xf32>) {
  // expected-error @+1 {{is a reduction, so it may have only one write}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>], combiner = "add", writes = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_no_result(%a: tensor<4xf32>) {
  // expected-error @+1 {{must have one result, but has 0}}
  tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_scalar_result(%a: tensor<4xf32>) {
  // expected-error @+1 {{expected a tensor, but found f32}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} : f32 (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_result_shape(%a: tensor<4xf32>) {
  // expected-error @+1 {{has the parallel extents [4], but the result tensor<5xf32>}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} : tensor<5xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_write_map(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs a map from 1 iterators}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>], writes = [affine_map<(i) -> (i, i)>]} : tensor<4xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_too_few_writes(%a: tensor<4xf32>) {
  // expected-error @+1 {{writes only 4 of the 5 elements}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>], writes = [affine_map<(i) -> (i)>]} : tensor<5xf32> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_combiner(%a: tensor<4xf32>) {
  // expected-error @+1 {{takes numbers}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>], combiner = "add"} : tensor<4xi1> (%x: f32) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_foreign_op(%a: tensor<4xf32>) {
  // expected-error @+1 {{may hold only arithmetic on scalars, but holds 'graph.exp'}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} : tensor<4xf32> (%x: f32) {
    %1 = graph.exp %a
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_vector(%a: tensor<4xf32>) {
  // expected-error @+1 {{but holds 'scalar.constant'}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} : tensor<4xf32> (%x: f32) {
    %1 = scalar.constant {value = 0} : vector<2xi64>
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_arguments(%a: tensor<4xf32>) {
  // expected-error @+1 {{has region arguments (f64), but needs (f32)}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} : tensor<4xf32> (%x: f64) {
    tensor.yield %x
  }
  func.return
}

// -----

func.func @generic_yield(%a: tensor<4xf32>) {
  // expected-error @+1 {{has yielded values (f32, f32), but needs (f32)}}
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} : tensor<4xf32> (%x: f32) {
    tensor.yield %x, %x
  }
  func.return
}

// -----

func.func @index_number(%a: tensor<4xf32>) {
  %0 = tensor.generic %a {parallel = [4], reads = [affine_map<(i) -> (i)>]} : tensor<4xf32> (%x: f32) {
    // expected-error @+1 {{names iterator 1, but there are 1}}
    %1 = tensor.index {dim = 1}
    tensor.yield %x
  }
  func.return
}
