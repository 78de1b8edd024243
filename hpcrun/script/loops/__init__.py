"""`hpcrun.loop`: checkpoints between the items of a `for`, in the script or in an evaluation."""
