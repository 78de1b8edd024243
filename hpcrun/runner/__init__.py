"""The process that runs the script, and the scripts that hpcrun itself provides."""
