"""Frozen layers: weights that are packed once, and batch norms that are folded into them.

`layer` routes a call. `pack` holds what is derived from a layer's weights, `weights` runs it, and `watch` tells when
it is out of date. `folding` says which norm may be folded, and `speculation` learns and checks that on real calls,
through a `provisional` result that lasts no longer than its call of a module in `scopes`.
"""
