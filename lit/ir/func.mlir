// RUN: dnn-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{has 2 input names for 1 inputs}}
func.func @f(%a: f32) attributes {input_names = ["a", "b"]} { func.return }

// -----

// expected-error @+1 {{has 1 output names for 0 outputs}}
func.func @f() attributes {output_names = ["a"]} { func.return }

// -----

// expected-error @+1 {{has two inputs named 'a'}}
func.func @f(%a: f32, %b: f32) attributes {input_names = ["a", "a"]} { func.return }

// -----

// expected-error @+1 {{has arguments (), but needs (f32)}}
"func.func"() ({ func.return }) {sym_name = "f", function_type = (f32) -> ()} : () -> ()

// -----

func.func @f(%a: f32) -> f64 {
  // expected-error @+1 {{has operands (f32), but needs (f64)}}
  func.return %a
}

// -----

func.func @f(%n: index) {
  loop.for %n, %n (%i: index) {
    // expected-error @+1 {{must be directly in a 'func.func'}}
    func.return
  }
  func.return
}

// -----

func.func @g() {
  // expected-error @+1 {{calls @f, which is not defined}}
  func.call {callee = "f"}
  func.return
}

// -----

func.func @f() { func.return }
func.func @g(%a: f32) {
  // expected-error @+1 {{has operands (f32), but needs ()}}
  func.call %a {callee = "f"}
  func.return
}

// -----

func.func @f() { func.return }
func.func @g() {
  // expected-error @+1 {{has results (f32), but needs ()}}
  %0 = func.call {callee = "f"} : f32
  func.return
}
