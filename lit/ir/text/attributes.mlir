// RUN: %{round-trip}
// RUN: dnn-opt %s | FileCheck %s

// CHECK-LABEL: @integers
func.func @integers() {
  // CHECK-NEXT: {value = -9223372036854775808}
  scalar.constant {value = -9223372036854775808 : i64} : i64
  // CHECK-NEXT: {value = 18446744073709551615 : ui64}
  scalar.constant {value = 0xFFFFFFFFFFFFFFFF : ui64} : ui64
  // CHECK-NEXT: {value = -1 : i8}
  scalar.constant {value = 0xFF : i8} : i8
  // CHECK-NEXT: {value = true}
  scalar.constant {value = 1 : i1} : i1
  // CHECK-NEXT: {value = 3} : index
  scalar.constant {value = 3 : index} : index
  func.return
}

// CHECK-LABEL: @floats
func.func @floats() {
  // CHECK-NEXT: {value = 2.0 : f32}
  scalar.constant {value = 2 : f32} : f32
  // CHECK-NEXT: {value = 1.0e300}
  scalar.constant {value = 1e+300} : f64
  // CHECK-NEXT: {value = 0xFFF0000000000000 : f64}
  scalar.constant {value = 0xFFF0000000000000 : f64} : f64
  // CHECK-NEXT: dense<[0.1, -0.0, 1.0e-45, 3.4028235e38, 0x7F800000, 0x7FC00001]>
  graph.constant {value = dense<[0.1, -0.0, 0x1, 0x7F7FFFFF, 0x7F800000, 0x7FC00001]> : tensor<6xf32>}
  // The shortest digits of this one, 7.038531e-26, read back as its neighbour by way of f64.
  // CHECK-NEXT: {value = 7.038530691851209e-26 : f32}
  scalar.constant {value = 0x15AE43FD : f32} : f32
  // CHECK-NEXT: dense<[0.099975586, 65504.0, 0x7E00]>
  graph.constant {value = dense<[0.1, 65504.0, 0x7E00]> : tensor<3xf16>}
  // CHECK-NEXT: dense<[0.100097656, 0xFF80]>
  graph.constant {value = dense<[0.1, 0xFF80]> : tensor<2xbf16>}
  func.return
}

// CHECK-LABEL: @elements
func.func @elements() {
  // CHECK-NEXT: dense<7> : tensor<2x2xi32>
  graph.constant {value = dense<[[7, 7], [7, 7]]> : tensor<2x2xi32>}
  // CHECK-NEXT: dense<1.0> : tensor<1000xf32>
  graph.constant {value = dense<"0x0000803F"> : tensor<1000xf32>}
  // CHECK-NEXT: dense<[1, 513]> : tensor<2xui16>
  graph.constant {value = dense<"0x01000102"> : tensor<2xui16>}
  // CHECK-NEXT: dense<[true, false, true, false, false, false, false, false, true]>
  graph.constant {value = dense<"0x0501"> : tensor<9xi1>}
  // CHECK-NEXT: dense<true> : tensor<200xi1>
  graph.constant {value = dense<"0xFF"> : tensor<200xi1>}
  // CHECK-NEXT: dense<5> : tensor<i64>
  graph.constant {value = dense<5> : tensor<i64>}
  // CHECK-NEXT: dense<> : tensor<0x3xf32>
  graph.constant {value = dense<> : tensor<0x3xf32>}
  // CHECK-NEXT: dense<> : tensor<2x0xf32>
  graph.constant {value = dense<[[], []]> : tensor<2x0xf32>}
  // CHECK-NEXT: dense<[1, 2]> : tensor<2xi8>
  graph.constant {value = dense_resource<blob> : tensor<2xi8>}
  func.return
}

// CHECK-LABEL: @maps
func.func @maps(%i: index) {
  // CHECK-NEXT: (d0, d1) -> (d0 * 5 - d1 * 2 - 4)
  loop.affine %i, %i {map = affine_map<(i, j) -> (2 * (i - j) + i * 3 + -4)>}
  // CHECK-NEXT: (d0, d1) -> (d0 floordiv 4 - (d1 mod 3) * 2)
  loop.affine %i, %i {map = affine_map<(i, j) -> (i floordiv 4 - j mod 3 * 2)>}
  // CHECK-NEXT: (d0) -> ((d0 + 3) floordiv 4)
  loop.affine %i {map = affine_map<(i) -> (i ceildiv 4)>}
  // CHECK-NEXT: (d0) -> ((d0 * -1) floordiv 2)
  loop.affine %i {map = affine_map<(i) -> (-i floordiv 2)>}
  // CHECK-NEXT: (d0) -> ((d0 floordiv 2) * -1)
  loop.affine %i {map = affine_map<(i) -> (-(i floordiv 2))>}
  func.return
}

// CHECK-LABEL: func.func @"a name/with:any é"(
// CHECK-SAME: input_names = ["\"\\\n\t\00\7F", "// é😀", ""]
func.func @"a name/with:any \C3\A9"(%a: f32, %b: f32, %c: f32) attributes {input_names = ["\22\\\0A\t\00\7f", "// é😀", ""]} {
  func.return
}

{-#
  dialect_resources: { builtin: { blob: "0x010000000102" } }
#-}
