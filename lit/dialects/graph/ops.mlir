// RUN: %{round-trip}
// RUN: dnn-opt %s | FileCheck %s

// CHECK-LABEL: @constants
func.func @constants() {
  // CHECK-NEXT: graph.constant {{.*}} : tensor<2x3xi8>
  %0 = graph.constant {value = dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi8>}
  // CHECK-NEXT: graph.seeded {{.*}} : tensor<3xf16>
  %1 = graph.seeded {seed = 7, of = tensor<3xf16>}
  func.return
}

// CHECK-LABEL: @linear
func.func @linear(%x: tensor<1x4x8x8xf32>, %w: tensor<4x2x3x3xf32>, %m: tensor<8x5xf32>) {
  // CHECK-NEXT: graph.conv {{.*}} : tensor<1x4x4x4xf32>
  %0 = graph.conv %x, %w {strides = [2, 1], dilations = [1, 2], pads = [1, 0, 1, 0], groups = 2}
  // CHECK-NEXT: graph.conv_transpose {{.*}} : tensor<1x4x16x9xf32>
  %1 = graph.conv_transpose %x, %w {sizes = [16, 9], offsets = [1, -1], strides = [2, 1], dilations = [1, 2], groups = 2}
  // CHECK-NEXT: graph.matmul {{.*}} : tensor<1x4x8x5xf32>
  %2 = graph.matmul %x, %m
  func.return
}

// CHECK-LABEL: @reductions
func.func @reductions(%x: tensor<2x3x8xf32>, %p: tensor<3xf32>) {
  // CHECK-NEXT: graph.pool {{.*}} : tensor<2x3x4xf32>
  %0 = graph.pool %x {combiner = "max", sizes = [3], strides = [2], dilations = [2], pads = [1, 2]}
  // CHECK-NEXT: graph.reduce {{.*}} : tensor<1x3x1xf32>
  %1 = graph.reduce %x {combiner = "add", axes = [0, 2]}
  // CHECK-NEXT: graph.arg_reduce {{.*}} : tensor<2x1x8xi64>
  %2 = graph.arg_reduce %x {combiner = "min", axis = 1, last = true}
  // CHECK-NEXT: graph.scan {{.*}} : tensor<2x3x8xf32>
  %3 = graph.scan %x {combiner = "mul", axis = 2}
  // CHECK-NEXT: graph.softmax {{.*}} : tensor<2x3x8xf32>
  %4 = graph.softmax %x {axis = 2, log = true}
  // CHECK-NEXT: graph.normalize {{.*}} : tensor<2x3x8xf32>
  %5 = graph.normalize %x {axis = 1, epsilon = 1.0e-5 : f32, center = false}
  // CHECK-NEXT: graph.batch_norm {{.*}} : tensor<2x3x8xf32>
  %6 = graph.batch_norm %x, %p, %p, %p, %p {epsilon = 1.0e-5}
  func.return
}

// CHECK-LABEL: @movement
func.func @movement(%x: tensor<2x3xf32>) {
  // CHECK-NEXT: graph.reshape {{.*}} : tensor<6x1xf32>
  %0 = graph.reshape %x {shape = [6, 1]}
  // CHECK-NEXT: graph.transpose {{.*}} : tensor<3x2xf32>
  %1 = graph.transpose %x {order = [1, 0]}
  // CHECK-NEXT: graph.broadcast {{.*}} : tensor<4x2x3xf32>
  %2 = graph.broadcast %x {shape = [4, 2, 3]}
  // CHECK-NEXT: graph.slice {{.*}} : tensor<1x2xf32>
  %3 = graph.slice %x {starts = [0, 2], sizes = [1, 2], steps = [1, -2]}
  // CHECK-NEXT: graph.pad {{.*}} : tensor<3x5xf32>
  %4 = graph.pad %x {low = [1, 0], high = [0, 2], value = 0xFF800000 : f32}
  // CHECK-NEXT: graph.concat {{.*}} : tensor<2x9xf32>
  %5 = graph.concat %x, %x, %x {axis = 1}
  func.return
}

// CHECK-LABEL: @indexing
func.func @indexing(%x: tensor<2x3xf32>, %i: tensor<2xi64>, %j: tensor<4x5xi64>) {
  // CHECK-NEXT: graph.gather {{.*}} : tensor<2x4x5xf32>
  %0 = graph.gather %x, %j {axis = 1}
  // CHECK-NEXT: graph.scatter {{.*}} : tensor<2x3xf32>
  %1 = graph.scatter %x, %i, %x {combiner = "add"}
  // CHECK-NEXT: graph.wrap_index {{.*}} : tensor<4x5xi64>
  %2 = graph.wrap_index %j {size = 3}
  // CHECK-NEXT: graph.arg_sort {{.*}} : tensor<2x3xi64>
  %3 = graph.arg_sort %x {axis = 1, descending = true}
  func.return
}

// CHECK-LABEL: @elementwise
func.func @elementwise(%x: tensor<2x3xf32>, %y: tensor<3xf32>, %n: tensor<2x3xi32>, %c: tensor<i1>) {
  // CHECK-NEXT: graph.add {{.*}} : tensor<2x3xf32>
  %0 = graph.add %x, %y
  // CHECK-NEXT: graph.sub {{.*}} : tensor<2x3xf32>
  %1 = graph.sub %x, %y
  // CHECK-NEXT: graph.mul {{.*}} : tensor<2x3xf32>
  %2 = graph.mul %x, %y
  // CHECK-NEXT: graph.div {{.*}} : tensor<2x3xf32>
  %3 = graph.div %x, %y
  // CHECK-NEXT: graph.rem {{.*}} : tensor<2x3xf32>
  %4 = graph.rem %x, %y
  // CHECK-NEXT: graph.pow {{.*}} : tensor<2x3xf32>
  %5 = graph.pow %x, %y
  // CHECK-NEXT: graph.max {{.*}} : tensor<2x3xf32>
  %6 = graph.max %x, %y
  // CHECK-NEXT: graph.min {{.*}} : tensor<2x3xf32>
  %7 = graph.min %x, %y
  // CHECK-NEXT: graph.fma {{.*}} : tensor<2x3xf32>
  %8 = graph.fma %x, %y, %x
  // CHECK-NEXT: graph.and {{.*}} : tensor<2x3xi32>
  %9 = graph.and %n, %n
  // CHECK-NEXT: graph.or {{.*}} : tensor<2x3xi32>
  %10 = graph.or %n, %n
  // CHECK-NEXT: graph.xor {{.*}} : tensor<2x3xi32>
  %11 = graph.xor %n, %n
  // CHECK-NEXT: graph.shl {{.*}} : tensor<2x3xi32>
  %12 = graph.shl %n, %n
  // CHECK-NEXT: graph.shr {{.*}} : tensor<2x3xi32>
  %13 = graph.shr %n, %n
  // CHECK-NEXT: graph.not {{.*}} : tensor<2x3xi32>
  %14 = graph.not %n
  // CHECK-NEXT: graph.eq {{.*}} : tensor<2x3xi1>
  %15 = graph.eq %x, %y
  // CHECK-NEXT: graph.ne {{.*}} : tensor<2x3xi1>
  %16 = graph.ne %x, %y
  // CHECK-NEXT: graph.lt {{.*}} : tensor<2x3xi1>
  %17 = graph.lt %x, %y
  // CHECK-NEXT: graph.le {{.*}} : tensor<2x3xi1>
  %18 = graph.le %x, %y
  // CHECK-NEXT: graph.select {{.*}} : tensor<2x3xf32>
  %19 = graph.select %c, %x, %y
  // CHECK-NEXT: graph.neg {{.*}} : tensor<2x3xf32>
  %20 = graph.neg %x
  // CHECK-NEXT: graph.abs {{.*}} : tensor<2x3xf32>
  %21 = graph.abs %x
  // CHECK-NEXT: graph.relu {{.*}} : tensor<2x3xf32>
  %22 = graph.relu %x
  // CHECK-NEXT: graph.floor {{.*}} : tensor<2x3xf32>
  %23 = graph.floor %x
  // CHECK-NEXT: graph.ceil {{.*}} : tensor<2x3xf32>
  %24 = graph.ceil %x
  // CHECK-NEXT: graph.round {{.*}} : tensor<2x3xf32>
  %25 = graph.round %x
  // CHECK-NEXT: graph.sqrt {{.*}} : tensor<2x3xf32>
  %26 = graph.sqrt %x
  // CHECK-NEXT: graph.exp {{.*}} : tensor<2x3xf32>
  %27 = graph.exp %x
  // CHECK-NEXT: graph.expm1 {{.*}} : tensor<2x3xf32>
  %28 = graph.expm1 %x
  // CHECK-NEXT: graph.log {{.*}} : tensor<2x3xf32>
  %29 = graph.log %x
  // CHECK-NEXT: graph.log1p {{.*}} : tensor<2x3xf32>
  %30 = graph.log1p %x
  // CHECK-NEXT: graph.sigmoid {{.*}} : tensor<2x3xf32>
  %31 = graph.sigmoid %x
  // CHECK-NEXT: graph.erf {{.*}} : tensor<2x3xf32>
  %32 = graph.erf %x
  // CHECK-NEXT: graph.sin {{.*}} : tensor<2x3xf32>
  %33 = graph.sin %x
  // CHECK-NEXT: graph.cos {{.*}} : tensor<2x3xf32>
  %34 = graph.cos %x
  // CHECK-NEXT: graph.tan {{.*}} : tensor<2x3xf32>
  %35 = graph.tan %x
  // CHECK-NEXT: graph.asin {{.*}} : tensor<2x3xf32>
  %36 = graph.asin %x
  // CHECK-NEXT: graph.acos {{.*}} : tensor<2x3xf32>
  %37 = graph.acos %x
  // CHECK-NEXT: graph.atan {{.*}} : tensor<2x3xf32>
  %38 = graph.atan %x
  // CHECK-NEXT: graph.sinh {{.*}} : tensor<2x3xf32>
  %39 = graph.sinh %x
  // CHECK-NEXT: graph.cosh {{.*}} : tensor<2x3xf32>
  %40 = graph.cosh %x
  // CHECK-NEXT: graph.tanh {{.*}} : tensor<2x3xf32>
  %41 = graph.tanh %x
  // CHECK-NEXT: graph.asinh {{.*}} : tensor<2x3xf32>
  %42 = graph.asinh %x
  // CHECK-NEXT: graph.acosh {{.*}} : tensor<2x3xf32>
  %43 = graph.acosh %x
  // CHECK-NEXT: graph.atanh {{.*}} : tensor<2x3xf32>
  %44 = graph.atanh %x
  // CHECK-NEXT: graph.cast {{.*}} : tensor<2x3xi32>
  %45 = graph.cast %x {to = i32}
  // CHECK-NEXT: graph.bitcast {{.*}} : tensor<2x3xf32>
  %46 = graph.bitcast %n {to = f32}
  func.return
}
