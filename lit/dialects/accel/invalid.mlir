// RUN: dnn-opt %s --split-input-file --verify-diagnostics

func.func @dma_on_chip(%host: memref<8xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "main"} : memref<8xf32>
    accel.for {steps = 2} {
      // expected-error @+1 {{needs one buffer on the chip, and one of the host's}}
      accel.dma %a, %a {engine = "dma", shape = [8], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, 0)>}
      accel.yield
    }
    accel.yield
  }
  func.return
}

// -----

func.func @copy_of_host(%host: memref<8xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "main"} : memref<8xf32>
    accel.for {steps = 2} {
      // expected-error @+1 {{can reach only buffers on the chip}}
      accel.copy %a, %host {engine = "unit", shape = [8], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, 0)>}
      accel.yield
    }
    accel.yield
  }
  func.return
}

// -----

func.func @fill_type(%host: memref<8xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "main"} : memref<8xf32>
    accel.for {steps = 2} {
      // expected-error @+1 {{cannot take buffers of (f32)}}
      accel.fill %a {engine = "unit", value = 1 : i32, shape = [8], strides = [[1]], offsets = affine_map<(d0) -> (0)>}
      accel.yield
    }
    accel.yield
  }
  func.return
}

// -----

func.func @function(%host: memref<8xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "main"} : memref<8xf32>
    accel.for {steps = 2} {
      // expected-error @+1 {{'relish' is no element-wise function}}
      accel.map %a, %a {engine = "unit", function = "relish", shape = [8], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, 0)>}
      accel.yield
    }
    accel.yield
  }
  func.return
}

// -----

func.func @strides(%host: memref<8xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "main"} : memref<8xf32>
    accel.for {steps = 2} {
      // expected-error @+1 {{needs 2 strides for each operand}}
      accel.copy %a, %a {engine = "unit", shape = [2, 4], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, 0)>}
      accel.yield
    }
    accel.yield
  }
  func.return
}

// -----

func.func @reduced_axis(%host: memref<8xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "main"} : memref<8xf32>
    accel.for {steps = 2} {
      // expected-error @+1 {{its first operand has a stride of 0}}
      accel.reduce %a, %a {engine = "unit", combiner = "add", shape = [8], strides = [[1], [1]], offsets = affine_map<(d0) -> (0, 0)>}
      accel.yield
    }
    accel.yield
  }
  func.return
}

// -----

func.func @own_token(%host: memref<8xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "main"} : memref<8xf32>
    accel.for {steps = 2} {
      // expected-error @+1 {{names 'dma' twice}}
      accel.push {from = "dma", to = "dma"}
      accel.yield
    }
    accel.yield
  }
  func.return
}

// -----

func.func @condition(%host: memref<8xf32>) {
  accel.task {engine = "dma"} {
    %a = accel.alloc {memory = "main"} : memref<8xf32>
    // expected-error @+1 {{has a condition, so it must be directly in an 'accel.for'}}
    accel.pop {from = "dma", to = "unit", when = affine_map<(d0) -> (d0)>}
    accel.for {steps = 2} {
      accel.yield
    }
    accel.yield
  }
  func.return
}
