"""The batch scheduler, and the allocation's size."""
