// RUN: dnn-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{'scalar.constant' must be inside a function}}
%0 = scalar.constant {value = 1} : i64

// -----

func.func @g() {
  // expected-error @+1 {{must be at the top level of the module}}
  func.func @f() { func.return }
  func.return
}

// -----

// expected-note @+1 {{first defined here}}
func.func @f() { func.return }
// expected-error @+1 {{redefines @f}}
func.func @f() { func.return }

// -----

func.func @f(%c: i1) {
  // expected-error @+1 {{has 1 region, but needs 2}}
  loop.if %c { loop.yield }
  func.return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{has 1 region, but needs 0}}
  %0 = scalar.neg %x { loop.yield }
  func.return
}

// -----

// expected-error @+1 {{has a region that does not end with a terminator}}
func.func @f() {}

// -----

// expected-error @+1 {{has a region that does not end with a terminator}}
func.func @f(%x: f32) { %0 = scalar.neg %x }

// -----

func.func @f() {
  // expected-error @+1 {{must be the last op of its region}}
  func.return
  func.return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-note @+1 {{may use only their own arguments and values}}
  %0 = tensor.kernel {info = #tensor.info<name = "k">} : tensor<4xf32> {
    // expected-error @+1 {{takes operand 0 from outside 'tensor.kernel'}}
    tensor.yield %a
  }
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{calls @f recursively}}
  func.call {callee = "f"}
  func.return
}

// -----

func.func @f() {
  func.call {callee = "g"}
  func.return
}
func.func @g() {
  // expected-error @+1 {{calls @f recursively}}
  func.call {callee = "f"}
  func.return
}

// -----

// Two ways to one function are no cycle.
func.func @h() {
  func.call {callee = "g"}
  func.call {callee = "f"}
  func.return
}
func.func @g() {
  func.call {callee = "f"}
  func.return
}
func.func @f() { func.return }

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{has results (f64), but needs (f32)}}
  %0 = scalar.neg %x : f64
  func.return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{has results (), but needs (f32)}}
  "scalar.neg"(%x) : (f32) -> ()
  func.return
}

// -----

// Types are checked before any op's own rules.
func.func @f(%x: f32) {
  func.call {callee = "missing"}
  // expected-error @+1 {{takes integers or booleans}}
  %0 = scalar.not %x : f32
  func.return
}
