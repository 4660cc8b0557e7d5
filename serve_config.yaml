# Start it with `serve run serve_config.yaml`. docs/configuration.md describes every key.
http_options: {host: 127.0.0.1, port: 8000}

# Uncomment for gRPC. Ray's gRPC proxy listens on every interface, whatever `host` says above.
# grpc_options: {port: 8500, grpc_servicer_functions: [modelyard.grpc.add_services]}

applications:
  - name: modelyard
    route_prefix: /
    import_path: modelyard.app:build
    args:
      models:
        use:
          type: tensorflow
          source: https://tfhub.dev/google/universal-sentence-encoder/4
          min_replicas: 0  # a 1 GB download, made at the first request
        minilm:
          type: bert
          source: hf://sentence-transformers/all-MiniLM-L6-v2
        gpt2:
          type: gpt2
          source: hf://openai-community/gpt2
        intent:
          type: mxnet
          source: example://banking77
