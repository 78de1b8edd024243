"""The nursery, and one evaluation."""
