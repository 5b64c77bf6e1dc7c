// Flags and pipelines run in the order of the command line.
// RUN: dnn-opt %s --dump-pass-pipeline --dce --pass-pipeline='builtin.module(cse, canonicalize{ max-rewrites=2 })' \
// RUN:   -dce --canonicalize='max-rewrites=3' 2>&1 | FileCheck %s --check-prefix=ORDER
// ORDER: {{^}}dce,cse,canonicalize{max-rewrites=2},dce,canonicalize{max-rewrites=3}{{$}}

// RUN: dnn-opt %s -p cse,dce --mlir-print-ir-after-all 2>&1 >/dev/null | FileCheck %s --check-prefix=AFTER
// AFTER:      IR Dump After cse
// AFTER-NEXT: func.func
// AFTER-NEXT: scalar.neg
// AFTER-NEXT: func.return
// AFTER:      IR Dump After dce
// AFTER-NEXT: func.func
// AFTER-NEXT: func.return

// RUN: dnn-opt %s -p cse,dce --mlir-timing 2>&1 >/dev/null | FileCheck %s --check-prefix=TIMING
// TIMING:      ms {{.*}}% (parse)
// TIMING-NEXT: ms {{.*}}% cse
// TIMING-NEXT: ms {{.*}}% dce
// TIMING:      ms 100.0% total

// RUN: not dnn-opt %s -p canonicalise 2>&1 | FileCheck %s --check-prefix=PASS
// PASS: error: unknown pass 'canonicalise'; did you mean 'canonicalize'?
// RUN: not dnn-opt %s --canonicalize=max-rewrite=1 2>&1 | FileCheck %s --check-prefix=OPTION
// OPTION: error: pass 'canonicalize': unknown option 'max-rewrite'; did you mean 'max-rewrites'?
// RUN: not dnn-opt %s -p 'cse{' 2>&1 | FileCheck %s --check-prefix=SYNTAX
// SYNTAX: error: at column 5 of 'cse{': expected '}', but found the end

func.func @main(%x: f32) {
  %0 = scalar.neg %x
  %1 = scalar.neg %x
  func.return
}
