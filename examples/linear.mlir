// A linear layer, x W + b, for any number of rows. docs/how-to/run-an-mlir-file.md runs it.
func.func @main(%x: tensor<?x256xf32>, %w: tensor<256x128xf32>, %b: tensor<128xf32>)
    -> tensor<?x128xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x256xf32>
  %empty = tensor.empty(%rows) : tensor<?x128xf32>
  %bias = linalg.broadcast ins(%b : tensor<128xf32>) outs(%empty : tensor<?x128xf32>)
      dimensions = [0]
  %y = linalg.matmul ins(%x, %w : tensor<?x256xf32>, tensor<256x128xf32>)
      outs(%bias : tensor<?x128xf32>) -> tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}
