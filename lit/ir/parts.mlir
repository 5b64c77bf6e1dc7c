// RUN: split-file %s %t
// RUN: dnn-opt %t/good.mlir > %t.short
// RUN: dnn-opt %t/good.mlir --mlir-print-op-generic | %{upstream} | dnn-opt | diff %t.short -
// RUN: dnn-opt %t/good.mlir --on-parts='target=b pipeline=dce' --mlir-print-ir-after-all 2>&1 | FileCheck %s
// RUN: dnn-opt %t/bad.mlir --split-input-file --verify-diagnostics

// Only the part for that target changes, and it is shown by itself.
// CHECK:      IR Dump After dce (part 1)
// CHECK-NEXT: func.func @main
// CHECK-NEXT:   graph.exp
// CHECK:      func.part %arg0 {target = "a"}
// CHECK:        graph.neg
// CHECK:      func.part %0 {target = "b", refusals = [#func.refusal<op = "graph.exp", nodes = ["e"], reason = "no">]}
// CHECK-NOT:    graph.neg

//--- good.mlir
!t = tensor<2xf32>
func.func @main(%x: !t) -> !t {
  %0 = func.part %x {target = "a"} : !t {
    func.func @main(%a: !t) -> !t {
      %dead = graph.neg %a
      %r = func.call %a {callee = "inner"} : !t
      func.return %r
    }
    func.func @inner(%a: !t) -> !t {
      func.return %a
    }
  }
  %1 = func.part %0 {target = "b", refusals = [#func.refusal<op = "graph.exp", nodes = ["e"], reason = "no">]} : !t {
    func.func @main(%a: !t) -> !t {
      %dead = graph.neg %a
      %r = graph.exp %a loc("e")
      func.return %r
    }
  }
  func.return %1
}

//--- bad.mlir
func.func @main(%x: tensor<2xf32>) {
  func.part {target = "a"} {
    func.func @main() {
      %0 = graph.neg %x // expected-error {{takes operand 0 from outside 'func.part'}}
      func.return
    }
  }
  func.return
}

// -----

func.func @outer() {
  func.part {target = "a"} {
    func.func @main() {
      func.call {callee = "outer"} // expected-error {{calls @outer, which is not defined}}
      func.return
    }
  }
  func.return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error@+1 {{has operands (tensor<2xf32>), but needs ()}}
  func.part %x {target = "a"} {
    func.func @main() {
      func.return
    }
  }
  func.return
}

// -----

func.func @main() {
  // expected-error@+1 {{holds no function @main}}
  func.part {target = "a"} {
    func.func @f() { func.return }
    func.func @g() { func.return }
  }
  func.return
}

// -----

func.func @main() {
  func.part {target = "a"} {
    func.return // expected-error {{must be inside a function}}
  }
  func.return
}
