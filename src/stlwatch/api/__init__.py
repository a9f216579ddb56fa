"""The public Python API. Import it from `stlwatch`."""
