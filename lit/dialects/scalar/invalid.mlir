// RUN: dnn-opt %s --split-input-file --verify-diagnostics

func.func @constant_operand(%a: f32) {
  // expected-error @+1 {{expected 0 operands}}
  %0 = scalar.constant %a {value = 1} : i64
  func.return
}

// -----

func.func @constant_type() {
  // expected-error @+1 {{must have one result, a scalar or vector of f64}}
  %0 = scalar.constant {value = 1.0} : f32
  func.return
}

// -----

func.func @constant_tensor() {
  // expected-error @+1 {{must have one result, a scalar or vector of i64}}
  %0 = scalar.constant {value = 1} : tensor<i64>
  func.return
}

// -----

func.func @tensor(%a: tensor<2xf32>) {
  // expected-error @+1 {{expected a scalar or a vector, but found tensor<2xf32>}}
  %0 = scalar.exp %a
  func.return
}

// -----

func.func @arity() {
  // expected-error @+1 {{expected 3 operands, but found 0}}
  %0 = scalar.select
  func.return
}

// -----

func.func @mixed(%a: f32, %b: f64) {
  // expected-error @+1 {{mixes the element types f32 and f64}}
  %0 = scalar.add %a, %b
  func.return
}

// -----

func.func @domain(%a: index) {
  // expected-error @+1 {{takes floats, but found i64}}
  %0 = scalar.exp %a
  func.return
}

// -----

func.func @condition(%a: index, %b: f32, %c: f32) {
  // expected-error @+1 {{needs a boolean condition}}
  %0 = scalar.select %a, %b, %c
  func.return
}

// -----

func.func @bitcast(%a: f32) {
  // expected-error @+1 {{cannot read the bits of f32 as f16}}
  %0 = scalar.bitcast %a {to = f16}
  func.return
}

// -----

func.func @lanes(%a: vector<4xf32>, %b: vector<8xf32>) {
  // expected-error @+1 {{mixes vectors of different lengths}}
  %0 = scalar.add %a, %b
  func.return
}

// -----

func.func @index_and_integer(%a: index, %b: i64) {
  // expected-error @+1 {{mixes index with other types}}
  %0 = scalar.add %a, %b
  func.return
}

// -----

func.func @index_and_vector(%a: vector<4xi1>, %b: index, %c: index) {
  // expected-error @+1 {{mixes index with other types}}
  %0 = scalar.select %a, %b, %c
  func.return
}

// -----

func.func @check_arity(%a: f32) {
  // expected-error @+1 {{expected 2 operands}}
  %0 = scalar.check %a {message = "m"}
  func.return
}

// -----

func.func @check_value(%a: tensor<2xf32>, %b: i1) {
  // expected-error @+1 {{expected a scalar or a vector}}
  %0 = scalar.check %a, %b {message = "m"}
  func.return
}

// -----

func.func @check_condition(%a: f32, %b: i8) {
  // expected-error @+1 {{needs a condition of i1, but found i8}}
  %0 = scalar.check %a, %b {message = "m"}
  func.return
}

// -----

func.func @constant_without_result() {
  // expected-error @+1 {{must have one result}}
  scalar.constant {value = 1}
  func.return
}
