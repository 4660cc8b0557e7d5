"""Stand-ins for the servers that are replaced, in their own forms. They share no code with ours."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np


@contextmanager
def peer(answer):
    """`answer(path, body, headers)` gives a status, a body and perhaps headers."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self, body=None):
            requests.append(SimpleNamespace(path=self.path, body=body, headers=self.headers))
            status, content, *headers = answer(self.path, body, self.headers)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in dict(*headers, **{"Content-Length": len(content)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def do_POST(self):
            self.do_GET(self.rfile.read(int(self.headers["Content-Length"])))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()
            thread.join()


def tf_serving(predict):
    """Version 123 of `m`, labelled `stable`, from x of [?, 2] to y of [?, 3]."""

    def info(width):
        dims = [{"size": str(size), "name": ""} for size in (-1, width)]
        return {"dtype": "DT_FLOAT", "tensor_shape": {"dim": dims, "unknown_rank": False}}

    start = {"dtype": "DT_INVALID", "tensor_shape": {"dim": [], "unknown_rank": True}}
    signatures = {
        "__saved_model_init_op": {"inputs": {}, "outputs": {"__saved_model_init_op": start}},
        "serving_default": {"inputs": {"x": info(2)}, "outputs": {"y": info(3)}},
    }

    def answer(path, body, headers):
        match = re.fullmatch(r"/v1/models/m(?:/versions/123|/labels/stable)?(/metadata|:\w+)", path)
        if not match:
            return 404, {"error": "Servable not found for request"}
        if body is None:
            spec = {"name": "m", "signature_name": "", "version": "123"}
            return 200, {
                "model_spec": spec,
                "metadata": {"signature_def": {"signature_def": signatures}},
            }
        request = json.loads(body)
        if match[1] == ":regress":
            return 200, {"results": [predict(one["x"]) for one in request["examples"]]}
        # With no name, since there is one output, and with a bare NaN.
        return 200, {"outputs": predict(np.float32(request["inputs"]["x"])).tolist()}

    return answer


def triton(predict, name="m", is_binary=True, answers_as="1"):
    """Version 1 of a model from x of [?, 2] to y of [?, 3]. Without `is_binary`, only JSON."""

    def answer(path, body, headers):
        if path == "/v2":
            return 200, {"name": "triton", "extensions": ["binary_tensor_data"] * is_binary}
        if not re.fullmatch(f"/v2/models/{name}(/versions/1)?(/infer)?", path):
            return 400, {"error": "Request for unknown model"}
        if body is None:
            x = {"name": "x", "datatype": "FP32", "shape": [-1, 2]}
            y = {"name": "y", "datatype": "FP32", "shape": [-1, 3]}
            return 200, {"name": name, "versions": ["1"], "inputs": [x], "outputs": [y]}
        length = int(headers["Inference-Header-Content-Length"]) if is_binary else len(body)
        request = json.loads(body[:length])
        (given,) = request["inputs"]
        if given["datatype"] != "FP32" or None in request.get("parameters", {}).values():
            return 400, {"error": "The datatype or a parameter is invalid"}
        x = np.frombuffer(body[length:], "<f4") if is_binary else np.float32(given["data"])
        y = np.float32(predict(x.reshape(given["shape"])))
        output = {"name": "y", "datatype": "FP32", "shape": y.shape}
        head = {"model_name": name, "model_version": answers_as, "outputs": [output]}
        if not is_binary:
            output["data"] = y.ravel().tolist()
            return 200, head
        output["parameters"] = {"binary_data_size": y.nbytes}
        text = json.dumps(head).encode()
        return 200, text + y.tobytes(), {"Inference-Header-Content-Length": len(text)}

    return answer


def multi_model_server(handle):
    """`handle(body)` gives the answer of `m`."""

    def answer(path, body, headers):
        if path == "/ping":
            return 200, {"status": "Healthy"}
        if not re.fullmatch(r"/predictions/m|/models/m/invoke|/invocations\?model_name=m.*", path):
            return 404, {"code": 404, "type": "ModelNotFoundException", "message": "Not found"}
        return 200, handle(body)

    return answer
