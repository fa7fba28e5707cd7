"""Frozen layers: weights that are packed once, and batch norms that are folded into them.

`layer` routes a call. `pack` holds what is derived from a layer's weights, `weights` runs the convolution with it, and
`watch` notices when it is out of date.

`folding` says which norm may be folded. `speculation` learns and checks that on real calls, by handing out a
`provisional` result. `scopes` makes sure that such a result does not outlive the call of the parent module.
"""
