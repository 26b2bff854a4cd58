"""Starting clusters, and readying their processes."""
