# ADD broadcasts a row over a matrix. Run it with: zeropoint spec examples/specs
x = Input("x", ("TENSOR_FLOAT32", [2, 3]))
row = Parameter("row", ("TENSOR_FLOAT32", [3]), [0.5, -2, 4])
activation = Int32Scalar("activation", 0)
y = Output("y", ("TENSOR_FLOAT32", [2, 3]))
Model().Operation("ADD", x, row, activation).To(y)

int8 = DataTypeConverter().Identify({
    x: ("TENSOR_QUANT8_ASYMM_SIGNED", 0.25, -3),
    row: ("TENSOR_QUANT8_ASYMM_SIGNED", 0.5, 0),
    y: ("TENSOR_QUANT8_ASYMM_SIGNED", 0.125, 10),
})

Example({
    x: [1, 1, 1, -3, 2.5, 4],
    y: [1.5, -1, 5, -2.5, 0.5, 8],
}).AddAllActivations(y, activation).AddVariations("float16", int8)
