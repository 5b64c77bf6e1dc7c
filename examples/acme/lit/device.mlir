// RUN: acme-opt %s -p 'simplify{target=acme}' | FileCheck %s --check-prefix=RULE
// RULE:     acme.swish
// RULE-NOT: graph.sigmoid

// Without the rule, the sigmoid is left to the host.
// RUN: acme-opt %s -p 'acme{until=graph disable-rule=swish}' | FileCheck %s --check-prefix=SPLIT
// SPLIT: func.part {{.*}}op = "graph.sigmoid"

// RUN: acme-opt %s -p acme | FileCheck %s --implicit-check-not=func.part
// CHECK-DAG: accel.alloc {{.*}}memory = "sums"
// CHECK-DAG: accel.contract {{.*}}engine = "matrix"
// CHECK-DAG: accel.map {{.*}}function = "tanh"
// CHECK-DAG: accel.push

func.func @main(%x: tensor<64x64xf32>, %w: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %0 = graph.matmul %x, %w
  %1 = graph.sigmoid %0
  %2 = graph.mul %0, %1
  func.return %2
}
