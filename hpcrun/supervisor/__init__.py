"""The event loop that joins the script, the workers and the journal."""
