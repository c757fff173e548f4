"""Generators with 8-bit weights on x86 processors, compiled by Numba.

At a few tokens a pass, torch spends longer on calling its operators than they spend on their sums. Here each token's
sums also have one fixed order, so its logits are the same whatever shares its pass.
"""
