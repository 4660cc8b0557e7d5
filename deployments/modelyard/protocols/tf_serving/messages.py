"""The fields of TF Serving's and TensorFlow's messages that are read or written here."""

from modelyard.protocols.wire.messages import define_messages

messages = define_messages(
    "modelyard.tf_serving",
    {
        "Dim": {"size": (1, "int64")},
        "TensorShapeProto": {"dim": (2, "repeated Dim"), "unknown_rank": (3, "bool")},
        "TensorProto": {
            "dtype": (1, "int32"),
            "tensor_shape": (2, "TensorShapeProto"),
            "tensor_content": (4, "bytes"),
            "float_val": (5, "repeated float"),
            "double_val": (6, "repeated double"),
            "int_val": (7, "repeated int32"),
            "string_val": (8, "repeated bytes"),
            "scomplex_val": (9, "repeated float"),
            "int64_val": (10, "repeated int64"),
            "bool_val": (11, "repeated bool"),
            "dcomplex_val": (12, "repeated double"),
            "half_val": (13, "repeated int32"),
            "uint32_val": (16, "repeated uint32"),
            "uint64_val": (17, "repeated uint64"),
        },
        "Int64Value": {"value": (1, "int64")},
        "ModelSpec": {
            "name": (1, "string"),
            "version": (2, "Int64Value"),
            "signature_name": (3, "string"),
            "version_label": (4, "string"),
        },
        "PredictRequest": {
            "model_spec": (1, "ModelSpec"),
            "inputs": (2, "map TensorProto"),
            "output_filter": (3, "repeated string"),
        },
        "PredictResponse": {"outputs": (1, "map TensorProto"), "model_spec": (2, "ModelSpec")},
        "BytesList": {"value": (1, "repeated bytes")},
        "FloatList": {"value": (1, "repeated float")},
        "Int64List": {"value": (1, "repeated int64")},
        "Feature": {
            "bytes_list": (1, "BytesList"),
            "float_list": (2, "FloatList"),
            "int64_list": (3, "Int64List"),
        },
        "Features": {"feature": (1, "map Feature")},
        "Example": {"features": (1, "Features")},
        # The model wants its examples serialised, so they are never parsed.
        "ExampleList": {"examples": (1, "repeated bytes")},
        "ExampleListWithContext": {"examples": (1, "repeated bytes"), "context": (2, "bytes")},
        "Input": {
            "example_list": (1, "ExampleList"),
            "example_list_with_context": (2, "ExampleListWithContext"),
        },
        "ClassificationRequest": {"model_spec": (1, "ModelSpec"), "input": (2, "Input")},
        "Class": {"label": (1, "string"), "score": (2, "float")},
        "Classifications": {"classes": (1, "repeated Class")},
        "ClassificationResult": {"classifications": (1, "repeated Classifications")},
        "ClassificationResponse": {
            "result": (1, "ClassificationResult"),
            "model_spec": (2, "ModelSpec"),
        },
        "RegressionRequest": {"model_spec": (1, "ModelSpec"), "input": (2, "Input")},
        "Regression": {"value": (1, "float")},
        "RegressionResult": {"regressions": (1, "repeated Regression")},
        "RegressionResponse": {"result": (1, "RegressionResult"), "model_spec": (2, "ModelSpec")},
        "TensorInfo": {
            "name": (1, "string"),
            "dtype": (2, "int32"),
            "tensor_shape": (3, "TensorShapeProto"),
        },
        "SignatureDef": {
            "inputs": (1, "map TensorInfo"),
            "outputs": (2, "map TensorInfo"),
            "method_name": (3, "string"),
        },
        "SignatureDefMap": {"signature_def": (1, "map SignatureDef")},
        "Any": {"type_url": (1, "string"), "value": (2, "bytes")},
        "GetModelMetadataRequest": {
            "model_spec": (1, "ModelSpec"),
            "metadata_field": (2, "repeated string"),
        },
        "GetModelMetadataResponse": {"model_spec": (1, "ModelSpec"), "metadata": (2, "map Any")},
        "GetModelStatusRequest": {"model_spec": (1, "ModelSpec")},
        "StatusProto": {"error_code": (1, "int32"), "error_message": (2, "string")},
        "ModelVersionStatus": {
            "version": (1, "int64"),
            "state": (2, "int32"),
            "status": (3, "StatusProto"),
        },
        "GetModelStatusResponse": {"model_version_status": (1, "repeated ModelVersionStatus")},
    },
)
