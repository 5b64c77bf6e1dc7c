// RUN: %{round-trip}
// RUN: dnn-opt %s | FileCheck %s --match-full-lines --strict-whitespace --check-prefix=SHORT
// RUN: dnn-opt %s --mlir-print-op-generic | FileCheck %s --match-full-lines --strict-whitespace --check-prefix=GENERIC

// Upstream's own generic form has another wrapper.
// RUN: %{upstream} %t.generic --mlir-print-op-generic | dnn-opt | diff %t.short -

// A byte-order mark, CRLF and tabs change nothing.
// RUN: printf '\357\273\277' > %t.windows
// RUN: sed 's/$/\r/; s/^  /\t/' %s >> %t.windows
// RUN: dnn-opt %t.windows | diff %t.short -

//      SHORT:func.func @main(%arg0: index, %arg1: f32) -> (f32, index) attributes {input_names = ["n", "x"]} {
// SHORT-NEXT:  %0, %1 = loop.for %arg0, %arg0, %arg1, %arg0 : f32, index (%arg2: index, %arg3: f32, %arg4: index) {
// SHORT-NEXT:    %2 = func.call %arg3 {callee = "square"} : f32
// SHORT-NEXT:    loop.yield %2, %arg2
// SHORT-NEXT:  } loc("loop")
// SHORT-NEXT:  func.return %0, %1
// SHORT-NEXT:}
//SHORT-EMPTY:
// SHORT-NEXT:func.func @square(%arg0: f32) -> f32 {
// SHORT-NEXT:  %0 = scalar.mul %arg0, %arg0 : f32
// SHORT-NEXT:  func.return %0
// SHORT-NEXT:}

//      GENERIC:"func.func"() ({
// GENERIC-NEXT:^bb0(%arg0: index, %arg1: f32):
// GENERIC-NEXT:  %0, %1 = "loop.for"(%arg0, %arg0, %arg1, %arg0) ({
// GENERIC-NEXT:  ^bb0(%arg2: index, %arg3: f32, %arg4: index):
// GENERIC-NEXT:    %2 = "func.call"(%arg3) {callee = "square"} : (f32) -> f32
// GENERIC-NEXT:    "loop.yield"(%2, %arg2) : (f32, index) -> ()
// GENERIC-NEXT:  }) : (index, index, f32, index) -> (f32, index) loc("loop")
// GENERIC-NEXT:  "func.return"(%0, %1) : (f32, index) -> ()
// GENERIC-NEXT:}) {sym_name = "main", function_type = (index, f32) -> (f32, index), input_names = ["n", "x"]} : () -> ()

!float = f32
#names = ["n", "x"]

module @model attributes {producer = "any", flag, sizes = array<i64: 1, 2>} {
  func.func @main(%n: index, %x: !float) -> (!float, index) attributes {input_names = #names} {
    // The region's %x hides the function's.
    %r:2 = loop.for %n, %n, %x, %n (%i: index, %x: f32, %last: index) {
      %next = "func.call"(%x) <{callee = @square}> : (f32) -> f32
      loop.yield %next,
                 %i
    } loc("loop")
    func.return %r#0, %r#1
  }

  "func.func"() <{function_type = (f32) -> f32, sym_name = "square"}> ({
  ^entry(%x: f32 loc("x")):
    %y = scalar.mul %x, %x
    func.return %y
  }) : () -> ()
}
