"""Pools of warm batch-mode processes, and job streams to feed them."""
