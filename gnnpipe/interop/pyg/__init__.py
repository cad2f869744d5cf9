"""PyG's data objects, and replacements for its loaders."""
