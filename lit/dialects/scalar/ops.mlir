// RUN: %{round-trip}
// RUN: dnn-opt %s | FileCheck %s

// CHECK-LABEL: @constants
func.func @constants() {
  // CHECK-NEXT: scalar.constant {{.*}} : bf16
  %0 = scalar.constant {value = 1.5 : bf16} : bf16
  // CHECK-NEXT: scalar.constant {{.*}} : index
  %1 = scalar.constant {value = -3} : index
  // CHECK-NEXT: scalar.constant {{.*}} : vector<4xi1>
  %2 = scalar.constant {value = true} : vector<4xi1>
  func.return
}

// CHECK-LABEL: @indices
func.func @indices(%i: index) {
  // CHECK-NEXT: scalar.add {{.*}} : index
  %0 = scalar.add %i, %i
  // CHECK-NEXT: scalar.lt {{.*}} : i1
  %1 = scalar.lt %i, %i
  // CHECK-NEXT: scalar.select {{.*}} : index
  %2 = scalar.select %1, %i, %0
  // CHECK-NEXT: scalar.cast {{.*}} : i64
  %3 = scalar.cast %i {to = i64}
  // CHECK-NEXT: scalar.check {{.*}} : index
  %4 = scalar.check %i, %1 {message = "out of range"}
  func.return
}

// CHECK-LABEL: @functions
func.func @functions(%x: vector<4xf32>, %y: f32, %n: vector<4xi32>, %c: i1) {
  // CHECK-NEXT: scalar.add {{.*}} : vector<4xf32>
  %0 = scalar.add %x, %y
  // CHECK-NEXT: scalar.sub {{.*}} : vector<4xf32>
  %1 = scalar.sub %x, %y
  // CHECK-NEXT: scalar.mul {{.*}} : vector<4xf32>
  %2 = scalar.mul %x, %y
  // CHECK-NEXT: scalar.div {{.*}} : vector<4xf32>
  %3 = scalar.div %x, %y
  // CHECK-NEXT: scalar.rem {{.*}} : vector<4xf32>
  %4 = scalar.rem %x, %y
  // CHECK-NEXT: scalar.pow {{.*}} : vector<4xf32>
  %5 = scalar.pow %x, %y
  // CHECK-NEXT: scalar.max {{.*}} : vector<4xf32>
  %6 = scalar.max %x, %y
  // CHECK-NEXT: scalar.min {{.*}} : vector<4xf32>
  %7 = scalar.min %x, %y
  // CHECK-NEXT: scalar.fma {{.*}} : vector<4xf32>
  %8 = scalar.fma %x, %y, %x
  // CHECK-NEXT: scalar.and {{.*}} : vector<4xi32>
  %9 = scalar.and %n, %n
  // CHECK-NEXT: scalar.or {{.*}} : vector<4xi32>
  %10 = scalar.or %n, %n
  // CHECK-NEXT: scalar.xor {{.*}} : vector<4xi32>
  %11 = scalar.xor %n, %n
  // CHECK-NEXT: scalar.shl {{.*}} : vector<4xi32>
  %12 = scalar.shl %n, %n
  // CHECK-NEXT: scalar.shr {{.*}} : vector<4xi32>
  %13 = scalar.shr %n, %n
  // CHECK-NEXT: scalar.not {{.*}} : vector<4xi32>
  %14 = scalar.not %n
  // CHECK-NEXT: scalar.eq {{.*}} : vector<4xi1>
  %15 = scalar.eq %x, %y
  // CHECK-NEXT: scalar.ne {{.*}} : vector<4xi1>
  %16 = scalar.ne %x, %y
  // CHECK-NEXT: scalar.lt {{.*}} : vector<4xi1>
  %17 = scalar.lt %x, %y
  // CHECK-NEXT: scalar.le {{.*}} : vector<4xi1>
  %18 = scalar.le %x, %y
  // CHECK-NEXT: scalar.select {{.*}} : vector<4xf32>
  %19 = scalar.select %c, %x, %y
  // CHECK-NEXT: scalar.neg {{.*}} : vector<4xf32>
  %20 = scalar.neg %x
  // CHECK-NEXT: scalar.abs {{.*}} : vector<4xf32>
  %21 = scalar.abs %x
  // CHECK-NEXT: scalar.relu {{.*}} : vector<4xf32>
  %22 = scalar.relu %x
  // CHECK-NEXT: scalar.floor {{.*}} : vector<4xf32>
  %23 = scalar.floor %x
  // CHECK-NEXT: scalar.ceil {{.*}} : vector<4xf32>
  %24 = scalar.ceil %x
  // CHECK-NEXT: scalar.round {{.*}} : vector<4xf32>
  %25 = scalar.round %x
  // CHECK-NEXT: scalar.sqrt {{.*}} : vector<4xf32>
  %26 = scalar.sqrt %x
  // CHECK-NEXT: scalar.exp {{.*}} : vector<4xf32>
  %27 = scalar.exp %x
  // CHECK-NEXT: scalar.expm1 {{.*}} : vector<4xf32>
  %28 = scalar.expm1 %x
  // CHECK-NEXT: scalar.log {{.*}} : vector<4xf32>
  %29 = scalar.log %x
  // CHECK-NEXT: scalar.log1p {{.*}} : vector<4xf32>
  %30 = scalar.log1p %x
  // CHECK-NEXT: scalar.sigmoid {{.*}} : vector<4xf32>
  %31 = scalar.sigmoid %x
  // CHECK-NEXT: scalar.erf {{.*}} : vector<4xf32>
  %32 = scalar.erf %x
  // CHECK-NEXT: scalar.sin {{.*}} : vector<4xf32>
  %33 = scalar.sin %x
  // CHECK-NEXT: scalar.cos {{.*}} : vector<4xf32>
  %34 = scalar.cos %x
  // CHECK-NEXT: scalar.tan {{.*}} : vector<4xf32>
  %35 = scalar.tan %x
  // CHECK-NEXT: scalar.asin {{.*}} : vector<4xf32>
  %36 = scalar.asin %x
  // CHECK-NEXT: scalar.acos {{.*}} : vector<4xf32>
  %37 = scalar.acos %x
  // CHECK-NEXT: scalar.atan {{.*}} : vector<4xf32>
  %38 = scalar.atan %x
  // CHECK-NEXT: scalar.sinh {{.*}} : vector<4xf32>
  %39 = scalar.sinh %x
  // CHECK-NEXT: scalar.cosh {{.*}} : vector<4xf32>
  %40 = scalar.cosh %x
  // CHECK-NEXT: scalar.tanh {{.*}} : vector<4xf32>
  %41 = scalar.tanh %x
  // CHECK-NEXT: scalar.asinh {{.*}} : vector<4xf32>
  %42 = scalar.asinh %x
  // CHECK-NEXT: scalar.acosh {{.*}} : vector<4xf32>
  %43 = scalar.acosh %x
  // CHECK-NEXT: scalar.atanh {{.*}} : vector<4xf32>
  %44 = scalar.atanh %x
  // CHECK-NEXT: scalar.cast {{.*}} : vector<4xi32>
  %45 = scalar.cast %x {to = i32}
  // CHECK-NEXT: scalar.bitcast {{.*}} : vector<4xf32>
  %46 = scalar.bitcast %n {to = f32}
  func.return
}
