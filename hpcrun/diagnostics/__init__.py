"""Code that only reads, warns and explains. It changes no result, and its failure ends no run."""
