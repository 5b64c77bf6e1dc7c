// RUN: not dnn-opt %s --add-loss=keep=logits 2>&1 | FileCheck %s --check-prefix=KEEP
// RUN: not dnn-opt %s --train-step='optimizer=sgd inputs=input0' 2>&1 | FileCheck %s --check-prefix=INPUTS
// RUN: not dnn-opt %s --decompose=dialect=trian 2>&1 | FileCheck %s --check-prefix=DIALECT

// KEEP:    has no result 'logits' to keep
// INPUTS:  option 'inputs' asks for gradients, but a step with an optimiser gives none
// DIALECT: there is no dialect 'trian'
func.func @main(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  func.return %x
}
