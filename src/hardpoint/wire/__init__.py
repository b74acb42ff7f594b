"""The kubelet's protocols. The only package that imports gRPC and protobuf."""
