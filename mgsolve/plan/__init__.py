"""From shape and chunks to a strategy, or to a refusal before any graph is built."""
