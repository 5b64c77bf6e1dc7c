// RUN: dnn-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// -----

// dnnc-ir-version: 1
// CHECK: func.func @present
func.func @present() { func.return }

// -----

// dnnc-ir-version: 2
// expected-error @-1 {{the text has version 2, but this build reads version 1}}
a syntax of the future
