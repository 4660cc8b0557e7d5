"""Every protocol's gRPC methods. Serve routes by method name alone, so the names must differ."""

from modelyard.protocols.open_inference import grpc_methods as open_inference
from modelyard.protocols.tf_serving import grpc_methods as tf_serving

RPCS = {rpc.name: rpc for rpc in (*tf_serving.RPCS, *open_inference.RPCS)}
