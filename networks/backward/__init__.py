"""Gradients and DeepLift multipliers of an ONNX model, from a backward graph that onnxruntime runs.

`scorer` opens the model, `trace` finds its shapes and constants, `lowering` and `recurrent` rewrite it as a few
primitives on a `tape`, `rules` walks that tape backward, and `gradients` runs the result as a `program`.
`planar` speeds up the convolutions of both the model and the program.
"""
