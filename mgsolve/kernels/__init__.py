"""Pure task bodies. Each takes stacks of tiles, changes none of them, and runs where they live."""
