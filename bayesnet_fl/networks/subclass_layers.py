"""Whether a formula that was derived for one class's layers still holds in a subclass."""

# A subclass that overrides one of these may compute another function than its parent.
LAYER_METHODS = (
    *("hidden_layers", "preactivations", "dense", "hidden_gain", "bias_variance"),
    *("_weights", "_biases", "_normals", "_patches", "_padded", "_shifted"),
)


def has_layers_of(kind: type, parent: type) -> bool:
    return issubclass(kind, parent) and all(
        getattr(kind, name, None) is getattr(parent, name)
        for name in LAYER_METHODS
        if hasattr(parent, name)
    )


def has_stale_formula(kind: type, formula: str) -> bool:
    """Whether `kind` inherits the method `formula` from a class that has other layers."""
    author = next(own for own in kind.__mro__ if formula in vars(own))
    return not has_layers_of(kind, author)
