"""The mathematics, in NumPy. Nothing here knows a framework, a file or a class name."""
