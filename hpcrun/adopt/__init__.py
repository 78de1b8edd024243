"""`--adopt`: running the work of a script's own pools and libraries as evaluations."""
