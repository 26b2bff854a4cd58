"""The algorithms, as loops that assign kernel results to tiles. They know nothing of scheduling."""
