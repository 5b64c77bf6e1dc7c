// Large tensors are printed in hex, or left out.
// RUN: %{round-trip}
// RUN: dnn-opt %s | FileCheck %s --check-prefix=HEX
// HEX-COUNT-3: dense<"0x000102{{[0-9A-F]*}}6667">
// RUN: dnn-opt %s --elide-weights | FileCheck %s --check-prefix=ELIDED
// ELIDED-COUNT-3: dense_resource<__elided__>
// ELIDED-NEXT: dense<[1, 2]>

// With -o they go to a side file, which holds the same bytes once: 64 of index, and 104 padded to 128.
// RUN: rm -rf %t && mkdir -p %t/a
// RUN: dnn-opt %s -o %t/a/out.mlir
// RUN: FileCheck %s --check-prefix=SIDE < %t/a/out.mlir
// RUN: wc -c < %t/a/out.mlir.weights | grep -w 192
// SIDE:      dense_resource<[[NAME:w[0-9a-f]+]]> : tensor<104xi8>
// SIDE-NEXT: dense_resource<[[NAME]]> : tensor<8x13xi8>
// SIDE-NEXT: dense_resource<[[NAME]]> : tensor<104xui8>
// SIDE-NEXT: dense<[1, 2]>
// SIDE-NEXT: dense<3> : tensor<1000xi8>
// SIDE: weights: "out.mlir.weights"

// The pair may be moved, rewritten in place, and passed through upstream's tools.
// RUN: mv %t/a %t/b
// RUN: dnn-opt %t/b/out.mlir --mlir-print-op-generic -o %t/b/out.mlir
// RUN: %{upstream} %t/b/out.mlir -o %t/b/upstream.mlir
// RUN: dnn-opt %t/b/upstream.mlir | diff %t.short -

// Text never gets weights that are not its own.
// RUN: sed 's/0x0001/0x0101/' %s | dnn-opt -o %t/b/out.mlir
// RUN: not dnn-opt %t/b/upstream.mlir 2>&1 | FileCheck %s --check-prefix=STALE
// STALE: error: 'out.mlir.weights' has no resource 'w{{.*}}': it was written with another text

// RUN: sed 's/104xi8/105xi8/' %t/b/out.mlir > %t/b/size.mlir
// RUN: not dnn-opt %t/b/size.mlir 2>&1 | FileCheck %s --check-prefix=SIZE
// SIZE: error: resource 'w{{.*}}': i8[105] takes 105 bytes, but the data has 104

// RUN: truncate -s 100 %t/b/out.mlir.weights
// RUN: not dnn-opt %t/b/out.mlir 2>&1 | FileCheck %s --check-prefix=DATA
// DATA: error: cannot read 'w{{.*}}' in 'out.mlir.weights': {{.*}} runs past the end of the file
// RUN: truncate -s 30 %t/b/out.mlir.weights
// RUN: not dnn-opt %t/b/out.mlir 2>&1 | FileCheck %s --check-prefix=INDEX
// INDEX: error: cannot read the side file '{{.*}}out.mlir.weights': it is cut short
// RUN: printf 'dnncwgts\2\0\0\0\0\0\0\0' > %t/b/out.mlir.weights
// RUN: not dnn-opt %t/b/out.mlir 2>&1 | FileCheck %s --check-prefix=VERSION
// VERSION: it has format version 2, but this build reads 1
// RUN: cp %s %t/b/out.mlir.weights
// RUN: not dnn-opt %t/b/out.mlir 2>&1 | FileCheck %s --check-prefix=MAGIC
// MAGIC: it is not a dnnc side file

func.func @main() {
  graph.constant {value = dense<"0x000102030405060708090A0B0C0D0E0F101112131415161718191A1B1C1D1E1F202122232425262728292A2B2C2D2E2F303132333435363738393A3B3C3D3E3F404142434445464748494A4B4C4D4E4F505152535455565758595A5B5C5D5E5F6061626364656667"> : tensor<104xi8>}
  graph.constant {value = dense<"0x000102030405060708090A0B0C0D0E0F101112131415161718191A1B1C1D1E1F202122232425262728292A2B2C2D2E2F303132333435363738393A3B3C3D3E3F404142434445464748494A4B4C4D4E4F505152535455565758595A5B5C5D5E5F6061626364656667"> : tensor<8x13xi8>}
  graph.constant {value = dense<"0x000102030405060708090A0B0C0D0E0F101112131415161718191A1B1C1D1E1F202122232425262728292A2B2C2D2E2F303132333435363738393A3B3C3D3E3F404142434445464748494A4B4C4D4E4F505152535455565758595A5B5C5D5E5F6061626364656667"> : tensor<104xui8>}
  graph.constant {value = dense<[1, 2]> : tensor<2xi8>}
  graph.constant {value = dense<3> : tensor<1000xi8>}
  func.return
}
