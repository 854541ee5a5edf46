"""Hands a fitted model over in a form that needs no fastsvm: scikit-learn's classes, or ONNX."""
