"""One function for each tool. Each runs in the tool's environment, in a process and a scratch folder of its own.

`model.onnx` and `samples.npz` are in that folder. A route that can run the model returns its first output on `images`.
"""

import sys

import numpy as np
import onnx

COMPARED_SAMPLES = 4


def tensorrt(name: str, images: np.ndarray) -> None:
    import tensorrt_rtx_bindings as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file("model.onnx"):
        sys.exit(str(parser.get_error(0)))
    profile = builder.create_optimization_profile()
    profile.set_shape(name, *[images[:1].shape] * 3)
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        sys.exit("no engine was built")


def tflite(name: str, images: np.ndarray) -> np.ndarray:
    import onnx2tf
    from ai_edge_litert.interpreter import Interpreter

    # onnx2tf moves every input's second axis to the end, unless told that the channels are there already.
    channels_last = images.shape[-1] == 3
    as_they_are = [name] if channels_last else None
    onnx2tf.convert("model.onnx", output_folder_path=".", batch_size=1, keep_shape_absolutely_input_names=as_they_are)
    interpreter = Interpreter("model_float32.tflite")
    interpreter.allocate_tensors()
    outputs = []
    for image in images if channels_last else images.transpose(0, 2, 3, 1):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    output = np.concatenate(outputs)
    declared = onnx.load("model.onnx").graph.output[0].type.tensor_type.shape.dim
    return output if output.shape[1] == declared[1].dim_value else np.moveaxis(output, -1, 1)


def openvino(name: str, images: np.ndarray) -> np.ndarray:
    sys.modules["openvino_telemetry"] = None  # it reports each import, unless this package is missing
    import openvino

    compiled = openvino.compile_model("model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return np.concatenate([compiled(image[None])[0] for image in images])


def opencv(name: str, images: np.ndarray) -> np.ndarray:
    import cv2

    net = cv2.dnn.readNetFromONNX("model.onnx")
    outputs = []
    for image in images:
        net.setInput(image[None])
        outputs.append(net.forward().copy())
    return np.concatenate(outputs)


def int8(name: str, images: np.ndarray) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = ({name: image[None]} for image in np.load("samples.npz")[name])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    model = onnx.load("model.onnx")
    # Without VNNI, onnxruntime's sums of full-range products saturate.
    settings = {"reduce_range": True, "per_channel": model.opset_import[0].version >= 13}
    if any(node.op_type == "LayerNormalization" for node in model.graph.node):  # a transformer
        quantization.quantize_dynamic("model.onnx", "int8.onnx", ["MatMul", "Gemm"], **settings)
    else:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static("model.onnx", "int8.onnx", Reader(), activation_type=unsigned, **settings)


if __name__ == "__main__":
    [(input_name, samples)] = np.load("samples.npz").items()
    if (answer := globals()[sys.argv[1]](input_name, samples[:COMPARED_SAMPLES])) is not None:
        np.save("output.npy", answer)
