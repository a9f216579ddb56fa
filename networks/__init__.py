"""What a network computes: .nnet files, ONNX graphs and their weights."""
